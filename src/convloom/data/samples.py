"""Samples that are read on demand, so that memory does not grow with a data set."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from convloom.data.cache import cached_file
from convloom.errors import ConvloomError
from convloom.graph import Array, Shape

BLOCK_BYTES = 8 << 20
RESIDENT_BYTES = 256 << 20


class Samples(ABC):
    """`count` arrays of one shape and type."""

    def __init__(self, count: int, shape: Shape, dtype: DTypeLike) -> None:
        self.count = count
        self.shape = shape
        self.dtype: np.dtype[Any] = np.dtype(dtype)

    @abstractmethod
    def take(self, rows: Array) -> Array:
        """A new C-contiguous array of these rows, in the order given."""

    def name(self, row: int) -> str:
        """What a user would call this sample."""
        return f"sample {row}"

    def origin(self) -> tuple[Path, str] | None:
        """For samples that are slow to read: their source, and a stamp that changes with them."""
        return None

    @property
    def sample_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def blocks(self) -> Iterator[Array]:
        """All the samples in order, a few megabytes at a time."""
        size = max(1, BLOCK_BYTES // self.sample_bytes)
        for start in range(0, self.count, size):
            yield self.take(np.arange(start, min(start + size, self.count)))

    def empty(self, count: int) -> Array:
        return np.empty((count, *self.shape), self.dtype)


class InMemory(Samples):
    def __init__(self, array: Array) -> None:
        super().__init__(len(array), array.shape[1:], array.dtype)
        self.array = array

    def take(self, rows: Array) -> Array:
        return np.ascontiguousarray(self.array[rows])


class OnDisk(Samples):
    """Samples that lie back to back in a file.

    They are read, not mapped: mapped pages stay resident, and a file that is cut while it is
    mapped kills the process.
    """

    def __init__(self, path: Path, offset: int, count: int, shape: Shape, dtype: DTypeLike) -> None:
        super().__init__(count, shape, dtype)
        self.path = path
        self.offset = offset

    def take(self, rows: Array) -> Array:
        result = self.empty(len(rows))
        if not len(rows):
            return result
        size = self.sample_bytes
        buffer = result.reshape(-1).view(np.uint8).data
        run_starts = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
        with self.path.open("rb", buffering=512) as file:
            for first, last in pairwise(run_starts):
                file.seek(self.offset + int(rows[first]) * size)
                if file.readinto(buffer[first * size : last * size]) < (last - first) * size:
                    raise ConvloomError(f"{self.path} was cut short while in use; run again")
        return result


class Selected(Samples):
    """Some rows of other samples."""

    def __init__(self, source: Samples, rows: Array) -> None:
        super().__init__(len(rows), source.shape, source.dtype)
        self.source = source
        self.rows = rows

    def take(self, rows: Array) -> Array:
        return self.source.take(self.rows[rows])

    def name(self, row: int) -> str:
        return self.source.name(int(self.rows[row]))


class Joined(Samples):
    """Parts of one shape and type, end to end."""

    def __init__(self, parts: Sequence[Samples]) -> None:
        self.starts = np.cumsum([0, *(part.count for part in parts)])
        super().__init__(int(self.starts[-1]), parts[0].shape, parts[0].dtype)
        self.parts = parts

    def take(self, rows: Array) -> Array:
        result = self.empty(len(rows))
        for part, start in zip(self.parts, self.starts, strict=False):
            inside = (rows >= start) & (rows < start + part.count)
            result[inside] = part.take(rows[inside] - start)
        return result


class Mapped(Samples):
    """Other samples with `change` applied to each batch."""

    def __init__(self, source: Samples, change: Callable[[Array], Array]) -> None:
        probe = change(source.empty(0))
        super().__init__(source.count, probe.shape[1:], probe.dtype)
        self.source = source
        self.change = change

    def take(self, rows: Array) -> Array:
        # A block at a time, since the source's samples may be far larger than ours.
        size = max(1, BLOCK_BYTES // self.source.sample_bytes)
        result = self.empty(len(rows))
        for start in range(0, len(rows), size):
            result[start : start + size] = self.change(self.source.take(rows[start : start + size]))
        return result

    def name(self, row: int) -> str:
        return self.source.name(row)


class Numeric(Samples):
    """Numbers of any type as float32, refusing those that are not finite."""

    def __init__(self, source: Samples, where: str) -> None:
        super().__init__(source.count, source.shape, np.float32)
        self.source = source
        self.where = where

    def take(self, rows: Array) -> Array:
        with np.errstate(over="ignore"):
            result = self.source.take(rows).astype(np.float32, copy=False)
        if not np.isfinite(result).all():
            first = np.argwhere(~np.isfinite(result))[0]
            kind = "NaN" if np.isnan(result[tuple(first)]) else "an infinite or enormous value"
            raise ConvloomError(
                f"{self.where} holds {kind} in {self.source.name(int(rows[first[0]]))}; "
                "mend or remove that sample"
            )
        return result

    def name(self, row: int) -> str:
        return self.source.name(row)


def stored(samples: Samples) -> Samples:
    """The same values, quick to read again and again: in memory, unless they are too many."""
    if isinstance(samples, InMemory):
        return samples
    if origin := samples.origin():
        path = cached_file(*origin, lambda: (block.data for block in samples.blocks()))
        samples = OnDisk(path, 0, samples.count, samples.shape, samples.dtype)
    if samples.count * samples.sample_bytes > RESIDENT_BYTES:
        return samples
    return InMemory(samples.take(np.arange(samples.count)))
