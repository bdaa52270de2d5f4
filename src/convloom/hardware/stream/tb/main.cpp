// The clock of the testbench, for Verilator.
#include "Vtop.h"
#include "verilated.h"

int main(int argc, char **argv) {
    VerilatedContext context;
    context.randReset(2);  // registers start at random, as nothing may count on their first value
    context.randSeed(1);
    context.commandArgs(argc, argv);
    Vtop bench{&context};
    for (bench.clk = 0; !context.gotFinish(); bench.clk = !bench.clk) bench.eval();
    bench.final();
    return 0;
}
