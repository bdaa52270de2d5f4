/* The driver of convloom's systolic accelerator. It is C99, allocates nothing and serves any net.
 *
 *     systolic_load(&device, program, program_bytes, weights, weights_bytes);
 *     systolic_write_input(&device, pixels, SYSTOLIC_CHANNELS_LAST);
 *     systolic_start(&device);
 *     while ((status = systolic_poll(&device)) == SYSTOLIC_BUSY) wait_for_interrupt();
 *     systolic_read_output(&device, 0, scores);
 */
#ifndef SYSTOLIC_H
#define SYSTOLIC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    SYSTOLIC_OK,
    SYSTOLIC_BUSY,
    SYSTOLIC_NO_DEVICE,
    SYSTOLIC_BAD_PROGRAM,
    SYSTOLIC_WRONG_WEIGHTS,
    SYSTOLIC_WRONG_DESIGN,
    SYSTOLIC_BAD_MEMORY,
    SYSTOLIC_READ_ERROR,
    SYSTOLIC_WRITE_ERROR,
    SYSTOLIC_BAD_COMMAND,
    SYSTOLIC_ABORTED
} systolic_status;

typedef enum { SYSTOLIC_CHANNELS_FIRST, SYSTOLIC_CHANNELS_LAST } systolic_order;

/* Fill in all but `program`.
 *
 * If `memory` is cached, clean it before systolic_start and invalidate it before reading outputs.
 * `write` and `read` must not overtake accesses to `memory`: on Arm, that takes a barrier. */
typedef struct {
    uint32_t (*read)(void *context, uint32_t offset);
    void (*write)(void *context, uint32_t offset, uint32_t value);
    void *context;
    uint8_t *memory;      /* contiguous memory, as the processor sees it */
    uint32_t bus_address; /* the same, as the accelerator sees it: a multiple of 8, best of 128 */
    size_t memory_bytes;
    const uint8_t *program;
} systolic_device;

/* How much memory a program needs, or 0 if it is not a program. */
size_t systolic_memory_needed(const uint8_t *program, size_t program_bytes);

/* Copy program.bin and weights.bin into the memory. `program` must outlive its use.
 * The functions below need this to have returned SYSTOLIC_OK. */
systolic_status systolic_load(systolic_device *device, const uint8_t *program, size_t program_bytes,
                              const uint8_t *weights, size_t weights_bytes);

size_t systolic_input_bytes(const systolic_device *device);
unsigned systolic_output_count(const systolic_device *device);
size_t systolic_output_bytes(const systolic_device *device, unsigned output);

void systolic_write_input(systolic_device *device, const uint8_t *sample, systolic_order order);
void systolic_read_output(const systolic_device *device, unsigned output, uint8_t *codes);

void systolic_start(systolic_device *device);

/* SYSTOLIC_BUSY, or how the run ended. Once it has ended, this also lowers the interrupt. */
systolic_status systolic_poll(systolic_device *device);

/* Ask a run to end early, and go on polling: the bursts under way complete first. */
void systolic_abort(systolic_device *device);

/* The clock cycles of the last run. */
uint32_t systolic_cycles(const systolic_device *device);

const char *systolic_message(systolic_status status);

#ifdef __cplusplus
}
#endif
#endif
