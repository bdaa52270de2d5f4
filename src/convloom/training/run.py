"""`train`: from a model and data to a trained model, with its files and checkpoints."""

from dataclasses import replace
from functools import partial

from convloom.data import Column, Columns, DataSource, described, load_data
from convloom.errors import ConvloomError
from convloom.frontends.layers.presets import PRESETS
from convloom.frontends.loading import ModelLike
from convloom.graph.passes.normalize import Normalization
from convloom.support.files import PathLike
from convloom.support.options import option
from convloom.support.parsing import Numbers, ShapeLike
from convloom.training.devices import resolved
from convloom.training.display import Display
from convloom.training.ending import Ending, run_to_end
from convloom.training.folder import Origin, RunFolder
from convloom.training.history import best_row
from convloom.training.job import Job, job_of
from convloom.training.loop import planned
from convloom.training.opening import opened
from convloom.training.precision import StepPrecision, check_step_precision, speed_note
from convloom.training.process_group import join
from convloom.training.recipe import Wishes
from convloom.training.result import Trained
from convloom.training.tasks import task_of


def train(
    model: ModelLike,
    data: DataSource,
    out: PathLike | None = None,
    *,
    task: str | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    eval_every: int | None = None,
    validation: float | None = None,
    patience: int | None = None,
    batch_size: int | None = None,
    optimizer: str = "adam",
    lr: float | None = None,
    schedule: str | None = None,
    momentum: float = 0.0,
    weight_decay: float | None = None,
    label_smoothing: float = 0.0,
    class_weights: Numbers = "auto",
    augment: bool = False,
    shift: int = 0,
    flip: bool = False,
    seed: int = 0,
    new_head: bool = False,
    freeze: int | str | None = None,
    statistics: str = "auto",
    input_shape: ShapeLike | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    bgr: bool = False,
    center_crop: bool = False,
    label: Column | None = None,
    columns: Columns | None = None,
    window: int | None = None,
    hop: int | None = None,
    features: str | None = None,
    sample_rate: int | None = None,
    device: str = "auto",
    precision: StepPrecision = "float32",
    mixed_precision: bool = False,
    threads: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
) -> Trained:
    """Train a net for the task that its labels show.

    Settings that are None are chosen to suit the model and the data.
    With `out`, that folder gets model.onnx, history.csv, curves.png and a checkpoint.
    With no `lr`, a one-cycle schedule is chosen; a given `lr` stays constant unless `schedule`
    is given too. The other settings are those of `convloom train`.
    """
    if epochs is not None and steps is not None:
        raise ConvloomError(
            f"{option('epochs')} and {option('steps')} both set the length of the run", "give one"
        )
    if resume and out is None:
        raise ConvloomError("there is no run to resume", f"give its folder as {option('out')}")
    is_on_trial, device = device == "auto", resolved(device)
    check_step_precision(precision)
    precision = "bfloat16" if mixed_precision else precision
    group = join(device)
    folder = None
    if out is not None and group.is_leader:
        folder = RunFolder(out, resume=resume, overwrite=overwrite)

    origin = group.from_leader(lambda: folder.origin() if folder else Origin())
    read = partial(load_data, data, label=label, columns=columns, task=task, window=window, hop=hop)
    loaded, fitted = opened(
        model,
        partial(read, features=features, sample_rate=sample_rate),
        task=task,
        input_shape=input_shape,
        normalization=Normalization.given(mean, std, bgr),
        center_crop=center_crop,
        new_head=new_head,
        seed=seed,
        data_version=origin.data_version,
    )
    wishes = Wishes(
        batch_size=batch_size,
        optimizer=optimizer,
        lr=lr,
        schedule=schedule,
        momentum=momentum,
        weight_decay=weight_decay,
        label_smoothing=label_smoothing,
        class_weights=class_weights,
        statistics=statistics,
        augment=augment,
        shift=shift,
        flip=flip,
        validation=validation,
        patience=patience,
        seed=seed,
    )
    is_preset = isinstance(model, str) and model.lower() in PRESETS
    job = job_of(
        loaded, fitted, wishes, origin, is_preset=is_preset, new_head=new_head, freeze=freeze
    )
    trainer = planned(
        job.task,
        job.graphs.graph,
        job.splits.train,
        job.recipe,
        epochs=epochs,
        steps=steps,
        test_every=eval_every,
        training=job.graphs.training,
        frozen=job.graphs.frozen,
        threads=group.threads(threads),
        device=device,
        group=group,
        augmenter=job.augmentation.rest,
    )
    watched = job.splits.validation or job.splits.test
    trainer = replace(trainer, watched=watched, precision=precision)
    if is_on_trial:
        trainer = trainer.on_a_device_that_agrees()

    display = Display(trainer.sampler, quiet or not group.is_leader)
    display.say(repr(fitted), fitted.split_note, *job.notes())
    display.say(speed_note(trainer.workload, trainer.device, precision))
    fingerprint = partial(job.fingerprint, trainer.sampler)
    return _result(job, run_to_end(trainer, fingerprint, folder, display, resume), folder)


def _result(job: Job, ending: Ending, folder: RunFolder | None) -> Trained:
    """Test the weights that the run keeps, and write them."""
    trainer, group = ending.trainer, ending.trainer.group
    state, history = group.from_leader(lambda: (ending.state, ending.history))
    kept = history.rows[best_row(history.rows) if job.recipe.validation else -1]
    trained = described(job.network.trained(trainer.workload, state, kept.step), job.ready.data)
    tested, threshold = group.from_leader(lambda: ending.judged(task_of(trained), job.splits))
    trained = replace(trained, threshold=threshold)
    if folder:
        folder.write_results(trained, history.rows)
    return Trained(
        model=trained,
        history=tuple(history.rows),
        out=folder.path if folder else None,
        device=trainer.device,
        scores=tested.scores,
        kept=kept,
        per_class=job.task.rows(tested.sums) if job.task.name == "classify" else [],
    )
