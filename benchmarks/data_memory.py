"""Peak resident memory and CPU time to open a data set and read one shuffled epoch of it.

CIFAR-10's training set is written out SCALE times over, in each form, and read in a fresh process:
once with an empty cache, and once more. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from PIL import Image

import convloom as cl
from convloom.data import fit


def write_npz(folder, x, y, scale, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(folder / "data.npz", "w", compression, compresslevel=0) as archive:
        for name, array in (("x_train", np.moveaxis(x, 1, -1)), ("y_train", y)):
            shape = (scale * len(array), *array.shape[1:])
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
                npy.write_array_header_1_0(member, header)
                member.writelines([array.tobytes()] * scale)
    return folder / "data.npz"


def write_deflated_npz(folder, x, y, scale):
    return write_npz(folder, x, y, scale, zipfile.ZIP_DEFLATED)


def write_cifar(folder, x, y, scale):
    records = np.column_stack([y.astype(np.uint8), x.reshape(len(x), -1)])
    for copy in range(scale):
        records.tofile(folder / f"data_batch_{copy + 1}.bin")
    return folder


def write_pictures(folder, x, y, scale):
    for index, (picture, label) in enumerate(zip(x, y, strict=True)):
        path = folder / str(label) / f"{index}.jpg"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(np.moveaxis(picture, 0, -1)).save(path)
        for copy in range(1, scale):
            path.with_stem(f"{index}-{copy}").hardlink_to(path)
    return folder


def write_csv(folder, x, y, scale):
    numerals = np.array([str(number) for number in range(256)], object)
    rows = np.column_stack([y.astype(np.uint8), x.reshape(len(x), -1)])
    lines = [",".join(numerals[row]) + "\n" for row in rows]
    with (folder / "data.csv").open("w") as file:
        file.writelines(lines * scale)
    return folder / "data.csv"


WRITERS = {
    "npz": write_npz,
    "deflated-npz": write_deflated_npz,
    "cifar": write_cifar,
    "pictures": write_pictures,
    "csv": write_csv,
}


def read_an_epoch(source):
    start = time.process_time()
    split = fit(cl.load_data(source), cl.load("resnet8")).train.stored()
    opened = time.process_time()
    order = np.random.default_rng(0).permutation(len(split))
    for first in range(0, len(split), 2048):
        split.take(order[first : first + 2048])
    epoch = time.process_time() - opened
    # getrusage would count the parent's memory at the time of the fork.
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(json.dumps({"open": opened - start, "epoch": epoch, "peak": int(peak) / 1000}))


def measure(source, cache):
    command = [sys.executable, __file__, str(source), "--child"]
    environment = {**os.environ, "CONVLOOM_CACHE": str(cache)}
    return json.loads(subprocess.check_output(command, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="CIFAR-10, as a folder of binary files")
    parser.add_argument("--scale", type=int, default=10)
    parser.add_argument("--forms", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        read_an_epoch(args.data)
        return
    train = cl.load_data(args.data).train
    for form in args.forms:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
            source = WRITERS[form](Path(folder), train[:], train.labels, args.scale)
            cold, warm = measure(source, cache), measure(source, cache)
        print(
            f"{form}, {args.scale * len(train):,} samples: "
            f"peak {max(cold['peak'], warm['peak']):.0f} MB, first opening {cold['open']:.1f} s, "
            f"later {warm['open']:.1f} s, an epoch {warm['epoch']:.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
