"""Damaged files of every kind either load or raise ConvloomError."""

import numpy as np
import pytest
from PIL import Image

from convloom.data import load_data
from convloom.errors import ConvloomError
from tests.data.helpers import noise, write_idx

X, Y = noise(6, 5, 5), np.arange(6, dtype=np.uint8) % 2
TABLE = np.column_stack([Y, X[:, 0]])
WRITERS = {
    "train-images-idx3-ubyte": lambda path: write_idx(path.parent, "train", X, Y),
    "train-images-idx3-ubyte.gz": lambda path: write_idx(path.parent, "train", X, Y, gzipped=True),
    "a.npy": lambda path: np.save(path, X / 2),
    "a.npz": lambda path: np.savez(path, x_train=X, y_train=list("ababab")),
    "b.npz": lambda path: np.savez_compressed(path, x_train=X, y_train=Y),
    "a.csv": lambda path: np.savetxt(path, TABLE, "%d", ",", header="label,a,b,c,d,e", comments=""),
    "a.csv.gz": lambda path: np.savetxt(path, TABLE, "%.1f", ";"),
    **{
        f"a.{suffix}": lambda path: Image.fromarray(X[:3].T.copy()).save(path)
        for suffix in ("png", "jpg", "gif", "bmp", "tif", "webp")
    },
}


def mutated(content, random):
    place = random.integers(len(content))
    match random.integers(4):
        case 0:
            return content[:place]
        case 1:
            return content[:place] + content[place + random.integers(1, 9) :]
        case 2:
            return (
                content[:place]
                + bytes([random.choice(list(b'\0\xff9-",\n'))])
                + content[place + 1 :]
            )
    return content[:place] + random.bytes(1) + content[place + 1 :]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_mutated_files(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    content, random, refusals = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(40):
        path.write_bytes(mutated(content, random))
        try:
            data = load_data(tmp_path if "idx" in name else path)
            assert np.isfinite(data.train.take(slice(0, 10))).all()
        except ConvloomError as error:
            assert str(tmp_path) in str(error)
            refusals += 1
    assert refusals
