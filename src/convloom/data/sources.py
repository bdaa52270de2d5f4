"""Which reader a DATA argument needs."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from convloom.data.arrays import from_arrays, read_npy, read_npz
from convloom.data.dataset import Dataset
from convloom.data.idx import idx_files, read_idx_folder
from convloom.errors import ConvloomError
from convloom.files import PathLike
from convloom.graph import Array

DataSource = Dataset | PathLike | Array | tuple[Any, ...] | Mapping[str, Any]


def load_data(source: DataSource) -> Dataset:
    """Open a named set, a folder, a file, or arrays: x, (x, y), (x_train, y_train, x_test, y_test).

    Samples are read when they are asked for, and keep their raw values.
    """
    if isinstance(source, Dataset):
        return source
    if not isinstance(source, str | os.PathLike):
        return from_arrays(source)
    if source == "mnist-sample":
        return read_idx_folder(Path(__file__).with_name("mnist_sample"), "mnist-sample")
    path = Path(source)
    if path.is_dir() and idx_files(path):
        return read_idx_folder(path)
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.is_file() and path.suffix.lower() == ".npy":
        return read_npy(path)
    raise ConvloomError(f"cannot read {path}; give a folder of IDX files, an .npz or an .npy")
