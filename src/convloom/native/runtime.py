"""The native loop that walks a schedule's tables and shares its tasks between threads.

Each thread has a range of a phase's tasks, so it meets the same data phase after phase. When that
is empty it takes from the far end of the others. The caller waits for tasks to finish, never for
threads to arrive, so a thread that is slow to be scheduled holds nothing up.
"""

from collections.abc import Iterator
from enum import IntEnum

from convloom.kernels.index import Index, IndexLike, Pointer
from convloom.kernels.language import Kernel
from convloom.kernels.values import Value, apply, equal, number, where

Frame = IntEnum(
    "Frame",
    "POOL PHASES PHASES_END ITEMS BUNDLES ROUNDS ROUND THREADS ARGUMENTS ARGUMENT_BYTES CLOCKED"
    " SLOTS",
    start=0,
)
"""One call. Phases that are not per item run ROUNDS times, for one item after another."""
PhaseRow = IntEnum("PhaseRow", "STAGES STAGES_END PER_ITEM TASKS_TO_SHARE BUNDLED", start=0)
"""Its tasks are the items, or if BUNDLED runs of them, or else the bands of its one stage."""
StageRow = IntEnum("StageRow", "STEPS STEPS_END BANDS", start=0)
StepRow = IntEnum("StepRow", "OPERANDS OPERANDS_END FUNCTION TICKS", start=0)
OperandRow = IntEnum("OperandRow", "SLOT OFFSET COUNTER STRIDE PER_BAND", start=0)
"""An argument is the frame's slot, plus the offset, plus each stride times its count."""
Counter = IntEnum("Counter", "THREAD BUNDLE ITEM TURN RESTARTS", start=0)
"""The words before a thread's arguments. An item's TURN is its position in its bundle.

RESTARTS is 0 if this thread has just run the band before, and else 1.
"""

MOST_THREADS = 256


class PoolWord(IntEnum):
    """Words that different threads write are two cache lines apart."""

    OWNED = 0
    YIELD = 1
    FRAME = 16
    PHASE = 17
    DONE = 32
    RANGES = 48  # per thread: its next task, plus its end times 2**32


RANGE_WORDS = 16
POOL_WORDS = PoolWord.RANGES + MOST_THREADS * RANGE_WORDS
_END = 1 << 32
_SPINS_BEFORE_YIELD, _YIELDS_BEFORE_SLEEP = 4000, 1000


def _word(address: Value, field: IndexLike = 0) -> Pointer:
    return Pointer(address, "index") + field


def _int(value: int) -> Value:
    return number(value, "index")


def _rows(k: Kernel, parent: Value, field: int, width: int) -> Iterator[Value]:
    """The address of each row between the address in a field and that in the next."""
    row, end = k.variable(k.load(_word(parent, field))), k.load(_word(parent, field + 1))
    with k.when(row < end, repeat=True):
        yield k.let(row)
        k.assign(row, row + 8 * width)


def _run_task(
    k: Kernel, frame: Value, phase: Value, task: Value, thread: Value, previous: Value
) -> None:
    per_item = k.load(_word(phase, PhaseRow.PER_ITEM)) > 0
    counters = k.load(_word(frame, Frame.ARGUMENTS)) + thread * k.load(
        _word(frame, Frame.ARGUMENT_BYTES)
    )
    k.store(_word(counters, Counter.THREAD), thread)
    k.store(_word(counters, Counter.BUNDLE), task)
    first = k.variable(where(per_item, task, k.load(_word(frame, Frame.ROUND))))
    stop = k.variable(first + 1)
    with k.when(k.load(_word(phase, PhaseRow.BUNDLED)) > 0):
        items, bundles = (k.load(_word(frame, field)) for field in (Frame.ITEMS, Frame.BUNDLES))
        k.assign(first, task * items / bundles)
        k.assign(stop, (task + 1) * items / bundles)
    first, stop = k.let(first), k.let(stop)
    with k.loop(Index.of(stop), Index.of(first)) as item:
        k.store(_word(counters, Counter.ITEM), item.value)
        k.store(_word(counters, Counter.TURN), item.value - first)
        _run_stages(k, frame, phase, task, counters, previous)


def _run_stages(
    k: Kernel, frame: Value, phase: Value, task: Value, counters: Value, previous: Value
) -> None:
    per_item = k.load(_word(phase, PhaseRow.PER_ITEM)) > 0
    arguments = k.let(counters + 8 * len(Counter))
    clocked = k.load(_word(frame, Frame.CLOCKED)) > 0
    for stage in _rows(k, phase, PhaseRow.STAGES, len(StageRow)):
        bands = where(per_item, k.load(_word(stage, StageRow.BANDS)), task + 1)
        with k.loop(Index.of(bands), Index.of(where(per_item, _int(0), task))) as band:
            follows = (band.value > 0) & (per_item | equal(previous + 1, task))
            k.store(_word(counters, Counter.RESTARTS), where(follows, _int(0), 1))
            for step in _rows(k, stage, StageRow.STEPS, len(StepRow)):
                cursor = k.variable(arguments)
                for operand in _rows(k, step, StepRow.OPERANDS, len(OperandRow)):
                    fields = (k.load(_word(operand, field)) for field in OperandRow)
                    slot, offset, counter, stride, per_band = fields
                    value = k.load(_word(frame, Index.of(slot) + Frame.SLOTS)) + offset
                    value += stride * k.load(_word(counters, Index.of(counter)))
                    value += per_band * band.value
                    k.store(_word(k.let(cursor)), value)
                    k.assign(cursor, cursor + 8)
                with k.when(clocked):
                    k.effect("atomic_add", _word(step, StepRow.TICKS), _int(0) - k.effect("clock"))
                k.effect("call", _word(k.load(_word(step, StepRow.FUNCTION))), _word(arguments))
                with k.when(clocked):
                    k.effect("atomic_add", _word(step, StepRow.TICKS), k.effect("clock"))


def _range(pool: Value, thread: Value) -> Pointer:
    return _word(pool, Index.of(thread) * RANGE_WORDS + PoolWord.RANGES)


def _has_tasks(word: Value) -> Value:
    return (word & (_END - 1)) < (word >> 32)


def _work(k: Kernel, pool: Value, thread: Value, threads: Value) -> Value:
    """Do tasks until none is left to claim, and say how many.

    A phase cannot end while a claimed task is unreported, so the job is read only after a claim,
    and a worker looks beyond its own range only once it has made one.
    """
    done, visited, threads = k.variable(_int(0)), k.variable(_int(0)), k.variable(threads)
    previous = k.variable(_int(-1))
    with k.when(visited < threads, repeat=True):
        own = k.let(equal(visited, 0))
        place = _range(pool, k.let(where(own, thread, apply("rem", thread + visited, threads))))
        word = k.effect("acquire", place)
        k.assign(visited, where(_has_tasks(word), visited, visited + 1))
        with k.when(_has_tasks(word)):
            seen = k.effect("compare_swap", place, word, where(own, word + 1, word - _END))
            with k.when(equal(seen, word)):
                frame, phase = (
                    k.load(_word(pool, PoolWord.FRAME)),
                    k.load(_word(pool, PoolWord.PHASE)),
                )
                k.assign(threads, k.load(_word(frame, Frame.THREADS)))
                task = k.let(where(own, word & (_END - 1), (word >> 32) - 1))
                _run_task(k, frame, phase, task, thread, k.let(previous))
                k.assign(previous, task)
                k.assign(done, done + 1)
    return k.let(done)


def _wait(k: Kernel, pool: Value, idle: Value) -> None:
    k.effect("pause")
    k.assign(idle, idle + 1)
    with k.when(idle > _SPINS_BEFORE_YIELD):
        k.effect("call", _word(k.load(_word(pool, PoolWord.YIELD))), _word(pool))


def _share(k: Kernel, pool: Value, frame: Value, phase: Value, tasks: Value) -> None:
    threads = k.load(_word(frame, Frame.THREADS))
    k.store(_word(pool, PoolWord.FRAME), frame)
    k.store(_word(pool, PoolWord.PHASE), phase)
    k.store(_word(pool, PoolWord.DONE), _int(0))
    with k.loop(Index.of(threads)) as thread:
        first, end = ((tasks * (thread + n).value + threads - 1) / threads for n in (0, 1))
        k.effect("release", _range(pool, thread.value), first + end * _END)
    others = tasks - _work(k, pool, _int(0), threads)
    idle, done = k.variable(_int(0)), k.variable(k.effect("acquire", _word(pool, PoolWord.DONE)))
    with k.when(done < others, repeat=True):
        _wait(k, pool, idle)
        k.assign(done, k.effect("acquire", _word(pool, PoolWord.DONE)))


def caller() -> Kernel:
    """Runs a frame. If another call has the pool, it runs alone."""
    k = Kernel()
    frame = k.index_parameter("frame").value
    pool = k.load(_word(frame, Frame.POOL))
    mode, owns = k.effect("flush_denormals"), k.variable(_int(0))
    with k.when(k.load(_word(frame, Frame.THREADS)) > 1):
        k.assign(
            owns, _int(1) - k.effect("compare_swap", _word(pool, PoolWord.OWNED), _int(0), _int(1))
        )
    with k.loop(Index.of(k.load(_word(frame, Frame.ROUNDS)))) as turn:
        k.store(_word(frame, Frame.ROUND), turn.value)
        for phase in _rows(k, frame, Frame.PHASES, len(PhaseRow)):
            bands = k.load(_word(k.load(_word(phase, PhaseRow.STAGES)), StageRow.BANDS))
            per_item = k.load(_word(phase, PhaseRow.PER_ITEM)) > 0
            is_bundled = k.load(_word(phase, PhaseRow.BUNDLED)) > 0
            items, bundles = (k.load(_word(frame, field)) for field in (Frame.ITEMS, Frame.BUNDLES))
            tasks = where(per_item, where(is_bundled, bundles, items), bands)
            alone = k.let(equal(owns, 0) | (tasks < k.load(_word(phase, PhaseRow.TASKS_TO_SHARE))))
            with k.when(alone), k.loop(Index.of(tasks)) as task:
                _run_task(k, frame, phase, task.value, _int(0), task.value - 1)
            with k.when(alone ^ 1):
                _share(k, pool, frame, phase, tasks)
    with k.when(owns > 0):
        k.effect("release", _word(pool, PoolWord.OWNED), _int(0))
    k.effect("set_float_mode", mode)
    return k


def _serve(k: Kernel, pool: Value, thread: Value, idle: Value) -> None:
    done = _work(k, pool, thread, _int(1))
    with k.when(done > 0):
        k.effect("atomic_add", _word(pool, PoolWord.DONE), done)
        k.assign(idle, _int(0))
    _wait(k, pool, idle)


def worker() -> Kernel:
    """Serves the pool, and returns once it has been idle for about a millisecond between calls."""
    k = Kernel()
    pool, thread = k.index_parameter("pool").value, k.index_parameter("thread").value
    mode, idle = k.effect("flush_denormals"), k.variable(_int(0))
    with k.when(idle < _SPINS_BEFORE_YIELD + _YIELDS_BEFORE_SLEEP, repeat=True):
        _serve(k, pool, thread, idle)
        with k.when(idle > _SPINS_BEFORE_YIELD):
            in_call = k.effect("acquire", _word(pool, PoolWord.OWNED)) > 0
            k.assign(idle, where(in_call, _SPINS_BEFORE_YIELD, idle))
    k.effect("set_float_mode", mode)
    return k


TeamWord = IntEnum("TeamWord", "FRAME CALLER THREAD_NUMBER FINISHED", start=0)
"""The arguments of `member`. FRAME comes first, so that they serve `caller` too."""


def member() -> Kernel:
    """What each thread of another library's team runs. The first calls, and the rest serve it.

    Each keeps the team's own number for it, so it has the same items, in its own cache, each time.
    """
    k = Kernel()
    team = k.index_parameter("team").value
    thread = k.effect("ask", _word(k.load(_word(team, TeamWord.THREAD_NUMBER))))
    with k.when(equal(thread, 0)):
        k.effect("call", _word(k.load(_word(team, TeamWord.CALLER))), _word(team))
        k.effect("release", _word(team, TeamWord.FINISHED), _int(1))
    pool = k.load(_word(k.load(_word(team, TeamWord.FRAME)), Frame.POOL))
    mode, idle = k.effect("flush_denormals"), k.variable(_int(0))
    finished = k.variable(k.effect("acquire", _word(team, TeamWord.FINISHED)))
    with k.when(equal(finished, 0), repeat=True):
        _serve(k, pool, thread, idle)
        k.assign(finished, k.effect("acquire", _word(team, TeamWord.FINISHED)))
    k.effect("set_float_mode", mode)
    return k
