"""What `forward` does to its module besides computing: undone, and found out."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn


@contextmanager
def modes_restored(module: nn.Module) -> Iterator[None]:
    """Undo `train` and `eval`, which a module may have overridden to freeze layers too."""
    modes = [(child, child.training) for child in module.modules()]
    flags = [(parameter, parameter.requires_grad) for parameter in module.parameters()]
    try:
        yield
    finally:
        for child, training in modes:
            child.training = training
        for parameter, flag in flags:
            if parameter.requires_grad != flag:
                parameter.requires_grad_(flag)


@contextmanager
def attributes_restored(module: nn.Module) -> Iterator[None]:
    """Undo whatever is assigned meanwhile, so that no traced or cached tensor stays behind.

    A module that builds layers in its first call keeps all that it did.
    """
    tables: list[Any] = [t for m in module.modules() for t in (vars(m), m._parameters, m._buffers)]
    saved = [(table, dict(table.items())) for table in tables]
    contents = [(x, x.data) for x in named_tensors(module).values() if x.layout == torch.strided]
    parameters = len(list(module.parameters()))
    try:
        yield
    finally:
        for table, entries in saved if len(list(module.parameters())) <= parameters else ():
            for name in set(table.keys()) - entries.keys():
                del table[name]
            for name, value in entries.items():
                table[name] = value
        for x, data in contents:
            if x.data_ptr() != data.data_ptr():
                x.data = data


@contextmanager
def on_one_device(module: nn.Module) -> Iterator[None]:
    """Have each `nn.DataParallel` just call its module, as it does where there is no GPU."""
    with ExitStack() as undo:
        for child in module.modules():
            if isinstance(child, nn.DataParallel):
                undo.callback(setattr, child, "device_ids", child.device_ids)
                child.device_ids = []
        yield


def named_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    return dict(chain(module.named_parameters(), module.named_buffers()))


def numbers(module: nn.Module) -> dict[str, float]:
    """The attributes that are numbers, by path."""
    return {
        f"{path}.{name}".lstrip("."): value
        for path, child in module.named_modules()
        for name, value in vars(child).items()
        if isinstance(value, int | float)
    }


def random_state() -> object:
    """That of Python's, NumPy's and PyTorch's global generators."""
    _, key, *position = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), position, torch_random_state()


def torch_random_state() -> list[bytes]:
    states = torch.get_rng_state(), *map(torch.cuda.get_rng_state, _started_gpus())
    return [state.numpy().tobytes() for state in states]


@contextmanager
def generators_restored() -> Iterator[None]:
    with torch.random.fork_rng(_started_gpus()):
        yield


@contextmanager
def generators_seeded(seed: int) -> Iterator[None]:
    """PyTorch's, on the CPU and on GPUs. It does not start CUDA."""
    with ExitStack() as undo:
        if not _started_gpus():  # they have no state yet, only the seed of `torch.manual_seed`
            undo.callback(torch.cuda.manual_seed_all, torch.initial_seed())
        undo.enter_context(generators_restored())
        torch.default_generator.manual_seed(seed)
        torch.cuda.manual_seed_all(seed)
        yield


def _started_gpus() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]
