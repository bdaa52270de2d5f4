"""The training loop: the same for every engine, for one process and for many."""

import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise, starmap

import numpy as np

from convloom.data import Split
from convloom.errors import ConvloomError
from convloom.graph import Array, DType, Graph, Node
from convloom.graph.ops.loss import Loss
from convloom.support.forking import cached_property
from convloom.support.options import option
from convloom.support.wording import counted
from convloom.training import agreement
from convloom.training.augment import Augmenter
from convloom.training.display import Display
from convloom.training.engine import Batches, Engine, State, Workload
from convloom.training.history import History, HistoryRow, best_row
from convloom.training.memory import check_memory
from convloom.training.precision import StepPrecision, on_device
from convloom.training.process_group import SINGLE_PROCESS, ProcessGroup
from convloom.training.recipe import Recipe
from convloom.training.sampler import Sampler, check_moves, shard
from convloom.training.tasks.task import Scores, Task

# An engine gets this much at a call: enough to hide Python, and short enough for Ctrl-C.
_BLOCK_MACS = {"cpu": 6e9, "gpu": 1e12}
_BLOCK_BYTES = {"cpu": 16 << 20, "gpu": 128 << 20}
_TEST_BYTES = 32 << 20
_HOPELESS_LOSS = 1e6


@dataclass(frozen=True)
class Measured:
    """`scores` are the mean loss, with no smoothing or weights, and those that `sums` give."""

    scores: Scores
    sums: Array


@dataclass(frozen=True)
class Trainer:
    """Feeds an engine the sampler's batches, tests the net, and keeps the history."""

    task: Task
    workload: Workload
    sampler: Sampler
    train: Split
    watched: Split | None = None
    """What is tested as the run goes: the validation split, or else the test split."""
    augmenter: Augmenter | None = None
    device: str = "cpu"
    precision: StepPrecision = "float32"
    group: ProcessGroup = SINGLE_PROCESS

    def summary(self) -> str:
        workload, recipe = self.workload, self.workload.recipe
        trained = sum(node.type.size for node in workload.parameters.values())
        every = sum(
            node.type.size for node in {*workload.graph.parameters, *workload.parameters.values()}
        )
        share = "" if trained == every else f"{trained:,} of "
        ranks = f" in {counted(self.group.count, 'rank')}" if self.group.connected else ""
        return (
            f"training {share}{every:,} parameters on {self.device}{ranks}: {recipe.optimizer}, "
            f"{recipe.schedule} rate {recipe.lr:g}, batches of {recipe.batch_size:,}"
        )

    def engine(self, state: State) -> Engine:
        precision = on_device(self.precision, self.device)
        if self.device == "cpu":
            from convloom.training.native import NativeEngine

            assert precision != "tf32"
            return NativeEngine(self.workload, state, precision=precision)
        from convloom.training.torch.engine import TorchEngine
        from convloom.training.torch.running import Placement

        placement = Placement.on(self.device, self.workload.threads, precision)
        return TorchEngine(self.workload, state, placement)

    def on_a_device_that_agrees(self) -> "Trainer":
        """Itself if a first step on its device agrees with the CPU's, or else one for the CPU."""
        if self.device == "cpu":
            return self
        count = min(agreement.SAMPLES, self.sampler.recipe.batch_size, self.sampler.samples)
        recipe = replace(self.workload.recipe, batch_size=count)
        workload = replace(self.workload, recipe=recipe, batch=count, all_reduce=None)
        batches = replace(
            self, sampler=replace(self.sampler, recipe=recipe), group=SINGLE_PROCESS
        )._block(range(1))
        start = workload.initial_state()

        def step(device: str) -> tuple[Array, State]:
            engine = replace(self, workload=workload, device=device, precision="float32").engine(
                start
            )
            return engine.train(batches), engine.state()

        def compare() -> str:
            other_loss, other_state = step(self.device)
            return agreement.outputs_difference(
                loss, other_loss, "the first loss"
            ) or agreement.updates_difference(workload, start, state, other_state)

        loss, state = step("cpu")
        reason = next(filter(None, self.group.gathered(agreement.objection(compare))), "")
        if not reason:
            return self
        agreement.warn_of_fallback(self.device, reason)
        check_memory(self.workload, "cpu")
        return replace(self, device="cpu")

    def run_epochs(
        self, engine: Engine, history: History, display: Display
    ) -> Iterator[Measured | None]:
        """Train on from `history`, keeping it up to date. Yields each test, and None after an
        epoch that has none.
        """
        sampler, block_steps = self.sampler, self._block_steps()
        while history.step < sampler.steps and not self.has_lost_patience(history):
            started = time.perf_counter()
            boundary = sampler.next_boundary(history.step)
            edges = (*range(history.step, boundary, block_steps), boundary)
            for block in self._blocks(list(starmap(range, pairwise(edges)))):
                loss = self._take(engine, block, history)
                display.advance(history.step, loss)
            tested = sampler.tests_after(boundary) and self.group.is_leader
            found = (
                self.measured(engine, self.watched, boundary) if tested and self.watched else None
            )
            history.seconds += time.perf_counter() - started
            if tested:
                display.row(self._close_row(history, found))
            yield found

    @property
    def _is_on_gpu(self) -> bool:
        return self.device in ("cuda", "mps")

    def _block_steps(self) -> int:
        kind = "gpu" if self._is_on_gpu else "cpu"
        graph = self.workload.graph
        batch = math.ceil(self.sampler.recipe.batch_size / self.group.count)
        macs = batch * sum(node.op.macs(node) for node in graph.nodes)
        targets = self.train.targets.sample_bytes if self.train.targets else 0
        size = batch * (self.train.samples.sample_bytes + targets)
        return max(1, min(int(_BLOCK_MACS[kind] / max(macs, 1)), _BLOCK_BYTES[kind] // size))

    def _blocks(self, parts: Sequence[range]) -> Iterator[Batches]:
        """While a GPU takes one block, an idle core reads and augments the next."""
        if not self._is_on_gpu:
            yield from map(self._block, parts)
            return
        block = self._block(parts[0])
        with ThreadPoolExecutor(1) as reader:
            for steps in parts[1:]:
                following = reader.submit(self._block, steps)
                yield block
                block = following.result()
        yield block

    def _block(self, steps: range) -> Batches:
        block = self.sampler.block(steps, self.train, self.group)
        if not len(block.rows) or not (self.augmenter or block.moves is not None):
            return block
        if self.augmenter:
            varied = self.augmenter(block.source.take(block.rows, axis=0), block.keys)
            block = replace(block, source=varied, rows=np.arange(len(varied)))
        return self.task.following(block)

    def _take(self, engine: Engine, block: Batches, history: History) -> float:
        """Take the steps, and return their mean loss."""
        steps = range(block.first_step, block.first_step + len(block.totals))
        losses = engine.train(block).astype(np.float64)
        self.group.all_reduce(losses)
        sound = losses < _HOPELESS_LOSS * block.totals
        if not sound.all():
            first = int(sound.argmin())
            raise self._diverged(steps[first], losses[first] / block.totals[first])
        for loss in losses.tolist():  # one by one, so that the sum does not depend on the blocks
            history.loss += loss
        history.step = steps.stop
        return float(losses.sum() / block.totals.sum())

    def outputs(self, engine: Engine, split: Split) -> Iterator[tuple[Array, Array]]:
        """The rows of each batch of `split`, and what the net gives for it."""
        largest = max(split.samples.sample_bytes, 4 * self.workload.graph.outputs[0].type.size)
        whole, size = split.array, max(1, _TEST_BYTES // largest)
        for start in range(0, len(split), size):
            rows = np.arange(start, min(start + size, len(split)))
            yield rows, engine.logits(split.take(rows) if whole is None else whole[start:][:size])

    def measured(self, engine: Engine, split: Split, step: int) -> Measured:
        task, loss, sums = self.task, 0.0, []
        for rows, outputs in self.outputs(engine, split):
            labels = split.answers(rows)
            loss += task.summed_loss(self._plain_loss, outputs, labels)
            if not math.isfinite(loss):
                raise self._diverged(step, loss)
            sums.append(task.sums(outputs, labels))
        total = np.sum(sums, 0)
        return Measured({"loss": loss / len(split), **task.scores(total)}, total)

    @cached_property
    def _plain_loss(self) -> Loss:
        return self.task.loss(Recipe(), self.train)

    def _close_row(self, history: History, found: Measured | None) -> HistoryRow:
        sampler, step = self.sampler, history.step
        split = "validation" if sampler.recipe.validation else "test"
        names = "loss", *self.task.tracked(sampler.recipe)
        scores = {f"{split}_{name}": found.scores[name] for name in names} if found else {}
        since = history.rows[-1].step if history.rows else 0
        train_loss = history.loss / (sampler.samples_before(step) - sampler.samples_before(since))
        row = HistoryRow(sampler.epochs(step), train_loss, scores, round(history.seconds, 6), step)
        history.rows.append(row)
        history.loss = history.seconds = 0.0
        return row

    def has_lost_patience(self, history: History) -> bool:
        patience, rows = self.sampler.recipe.patience, history.rows
        if not patience:
            return False
        return self.group.from_leader(lambda: bool(rows) and len(rows) - best_row(rows) > patience)

    def _diverged(self, step: int, loss: float) -> ConvloomError:
        if step == 0:
            return ConvloomError(
                f"the loss is {loss:.3g} before any update, so the model's weights are broken or "
                "it wants smaller inputs",
                f"{option('mean')} and {option('std')} scale the data for an imported model",
            )
        rate = self.sampler.recipe.lr
        return ConvloomError(
            f"training diverged: the loss is {loss:.3g} after step {step:,}, so the learning rate "
            f"of {rate:g} is too high for this net",
            f"try {option('lr', float(f'{rate / 10:g}'))} or less",
        )


def planned(
    task: Task,
    graph: Graph,
    train: Split,
    recipe: Recipe,
    *,
    epochs: int | None,
    steps: int | None = None,
    test_every: int | None = None,
    training: Graph | None = None,
    frozen: frozenset[Node] = frozenset(),
    threads: int | None = None,
    device: str = "cpu",
    group: ProcessGroup = SINGLE_PROCESS,
    augmenter: Augmenter | None = None,
) -> Trainer:
    """Check that the run is sound, and lay it out. `graph` is the task's trained part."""
    check_moves(recipe, train.shape)
    samples = len(train)
    batch = min(recipe.batch_size, samples)
    workload = Workload(
        graph,
        recipe,
        batch=len(shard(batch, group)),
        sample_type="uint8" if train.dtype == np.uint8 and not augmenter else "float32",
        frozen=frozen,
        threads=threads,
        all_reduce=group.all_reduce if group.connected else None,
        training=training,
        given_loss=task.loss(recipe, train),
        label_type=_label_type(train, bool(augmenter) and task.name == "reconstruct"),
    )
    if not workload.parameters:
        if graph.parameters:
            raise ConvloomError(
                "no weight of the net gets a gradient", "unfreeze a layer, as with requires_grad_()"
            )
        raise ConvloomError("the net has no weights to train", "add a conv or a dense layer")
    # BatchNorm cannot standardise a single value.
    narrow = any(node.type.size == node.shape[0] for node in workload.live_norms)
    fewest = group.count * (2 if narrow else 1)
    if batch < fewest:
        reason = "BatchNorm on a vector needs two samples" if narrow else "each needs a sample"
        ranks = f"there are {group.count} ranks, and " if group.count > 1 else ""
        raise ConvloomError(
            f"{ranks}{reason}",
            f"use {option('batch_size', fewest)} or more",
            needed=fewest,
            got=batch,
        )
    if narrow and samples % batch < fewest:
        samples -= samples % batch
    check_memory(workload, device)
    sampler = Sampler.of(recipe, samples, epochs, steps, test_every)
    return Trainer(task, workload, sampler, train, augmenter=augmenter, device=device, group=group)


def _label_type(train: Split, are_varied: bool) -> DType:
    if not train.targets:
        return "int32"
    return "uint8" if train.targets.dtype == np.uint8 and not are_varied else "float32"


def fit(
    task: Task,
    train: Split,
    recipe: Recipe,
    *,
    epochs: int,
    frozen: frozenset[Node] = frozenset(),
    threads: int | None = None,
    quiet: bool = False,
) -> Graph:
    """The graph of the task's model, trained by our own kernels and with no files."""
    graph = task.model.graph
    trainer = planned(
        task, task.trained_part(graph), train, recipe, epochs=epochs, frozen=frozen, threads=threads
    )
    engine = trainer.engine(trainer.workload.initial_state())
    display = Display(trainer.sampler, quiet)
    with display.running(0):
        for _ in trainer.run_epochs(engine, History(), display):
            pass
    return graph.with_values(trainer.workload.values(engine.state()))
