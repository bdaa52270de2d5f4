"""NumPy arrays: in memory, in an .npy file, or in an .npz with x_train, y_train, x_test, y_test."""

import math
import os
import struct
import tokenize
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from io import BufferedIOBase
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.lib import format as npy

from convloom.data.assembly import RawSplit, as_text, assemble
from convloom.data.cache import stamp
from convloom.data.dataset import Dataset
from convloom.data.samples import BLOCK_BYTES, InMemory, OnDisk, Samples
from convloom.data.unpacking import LARGEST_IN_MEMORY, damaged, reporting_damage, unpacked
from convloom.errors import ConvloomError
from convloom.graph import Array, Shape
from convloom.model import TaskName
from convloom.support.arrays import as_array

KEYS = ("x_train", "y_train", "x_test", "y_test")
# The first pair that a file has, in any letter case, is that split.
TRAIN_KEYS = [("x_train", "y_train"), ("train_images", "train_labels"), ("x", "y")]
TEST_KEYS = [("x_test", "y_test"), ("test_images", "test_labels"), ("x_val", "y_val")]
VALIDATION_KEYS = [("x_val", "y_val"), ("val_images", "val_labels")]


def from_arrays(source: Any, task: TaskName | None = None) -> Dataset:
    """x, (x, y), the four arrays flat or as two pairs, or a mapping with an .npz's keys."""
    if isinstance(source, tuple):
        arrays = [each for item in source for each in (item if isinstance(item, tuple) else [item])]
        if len(arrays) not in (2, 4):
            raise ConvloomError(
                f"the data is a tuple of {len(arrays)} arrays",
                "give (x, y) or (x_train, y_train, x_test, y_test)",
            )
        source = dict(zip(KEYS, arrays, strict=False))
    elif not isinstance(source, Mapping):
        source = {"x": source}
    return _from_keys("the data", list(source), lambda key: as_samples(source[key], key), task)


def read_npy(path: Path) -> Dataset:
    return assemble(str(path), RawSplit(str(path), npy_samples(path)), None)


def npy_samples(path: Path) -> Samples:
    with path.open("rb") as file:
        return in_place(file, path, path.stat().st_size)


def read_npz(path: Path, task: TaskName | None = None) -> Dataset:
    if not path.stat().st_size:
        raise ConvloomError(f"{path} is empty", "save it again with numpy.savez")
    try:
        with reporting_damage(path), zipfile.ZipFile(path) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            return _from_keys(
                str(path), members, lambda key: _member(archive, members[key], path), task
            )
    except (RuntimeError, UnicodeDecodeError, struct.error, OSError) as error:
        raise damaged(path, error) from error


def as_samples(value: Any, key: str) -> Samples:
    try:
        array = np.atleast_1d(as_array(value))
    except (ValueError, TypeError, RuntimeError) as error:
        raise ConvloomError(f"{key} is not an array ({error})", "give a NumPy array") from error
    # pandas hands over text as objects.
    is_text = array.dtype == object and all(isinstance(item, str) for item in array.flat)
    return InMemory(array.astype(str) if is_text else array)


def _from_keys(
    name: str, keys: Collection[str], read: Callable[[str], Samples], task: TaskName | None
) -> Dataset:
    spelled = {str(key).lower(): key for key in keys}

    def whole(key: str) -> Array:
        rows = read(spelled[key])
        return rows.take(np.arange(rows.count))

    def part(choices: Sequence[tuple[str, str]]) -> RawSplit | None:
        for x, y in choices:
            if x in spelled:
                where, labels = (
                    f"{spelled[x]} of {name}",
                    read(spelled[y]) if y in spelled else None,
                )
                if labels and not labels.shape:
                    return RawSplit(where, read(spelled[x]), labels.take(np.arange(labels.count)))
                return RawSplit(where, read(spelled[x]), targets=labels)
            if y in spelled:
                raise ConvloomError(f"{name} has {spelled[y]} but no {x}", "add the samples")
        return None

    train, test = part(TRAIN_KEYS), part(TEST_KEYS)
    if not train and not test:
        raise ConvloomError(
            f"{name} holds {', '.join(map(str, keys)) or 'nothing'}",
            "name its arrays x_train, y_train, x_test and y_test",
        )
    classes = as_text(whole("classes")).ravel().tolist() if "classes" in spelled else []
    has_three = train and any(x in spelled for x, _ in TEST_KEYS[:2])
    return assemble(name, train, test, classes, task, part(VALIDATION_KEYS) if has_three else None)


def _member(archive: zipfile.ZipFile, info: zipfile.ZipInfo, path: Path) -> Samples:
    source = path / info.filename
    with archive.open(info) as opened:
        stream = cast(BufferedIOBase, opened)
        shape, dtype, by_columns = _header(stream, source)
        if info.compress_type == zipfile.ZIP_STORED and info.file_size > LARGEST_IN_MEMORY:
            # Reading to the end checks the CRC.
            while stream.read(BLOCK_BYTES):
                pass
            return _stored_member(info, path)
        samples = unpacked(stream, source, stamp(path), shape, dtype)
    return _transposed(samples, shape) if by_columns else samples


def _stored_member(info: zipfile.ZipInfo, path: Path) -> Samples:
    """Read where it lies, after a local header whose last two fields are lengths to skip."""
    with path.open("rb") as file:
        file.seek(info.header_offset)
        file.seek(sum(struct.unpack("<26xHH", file.read(30))), os.SEEK_CUR)
        return in_place(file, path, file.tell() + info.file_size)


def in_place(file: BufferedIOBase, path: Path, end: int) -> Samples:
    """The .npy array that lies between the file's position and `end`."""
    shape, dtype, by_columns = _header(file, path)
    size, found = math.prod(shape) * dtype.itemsize, end - file.tell()
    if size > found:
        raise damaged(path, f"its header promises {size:,} bytes, and it has {found:,}")
    samples = OnDisk(path, file.tell(), shape[0], shape[1:], dtype)
    return _transposed(samples, shape) if by_columns else samples


def _transposed(samples: Samples, shape: Shape) -> Samples:
    """In Fortran order each sample is strewn over the whole file, so all of it must be read."""
    return InMemory(samples.take(np.arange(samples.count)).reshape(shape[::-1]).T)


def _header(stream: BufferedIOBase, where: Path) -> tuple[Shape, np.dtype[np.generic], bool]:
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, by_columns, dtype = read(stream)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise ConvloomError(
            f"{where} is not a NumPy array, or is cut short", "save it again with NumPy"
        ) from error
    if dtype.kind not in "buifUS":
        raise ConvloomError(
            f"{where} holds {'Python objects' if dtype.hasobject else dtype}",
            "save plain numbers or text, with every sample the same shape",
        )
    if min(shape, default=1) < 1 or not dtype.itemsize:
        raise ConvloomError(f"{where} is empty", "give at least one sample")
    return shape or (1,), dtype, by_columns
