"""The hand-written Verilog modules, and the hex files that fill their memories."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from convloom.graph import Array

SHARED_MODULES = Path(__file__).parent / "rtl"

_INSTANCE = re.compile(r"^\s*(convloom_\w+)\s", re.MULTILINE)


def modules_used_by(source: str, folders: Iterable[Path] = ()) -> dict[str, str]:
    """The text of each module that `source` needs, by file name, from `folders` or the shared."""
    known = {file.stem: file for at in (SHARED_MODULES, *folders) for file in at.glob("*.v")}
    found: dict[str, str] = {}
    pending = [source]
    while pending:
        for module in _INSTANCE.findall(pending.pop()):
            if (file := known[module]).name not in found:
                found[file.name] = file.read_text(encoding="utf-8")
                pending.append(found[file.name])
    return dict(sorted(found.items()))


def hex_of_bytes(words: Array) -> str:
    """For `$readmemh`: one line for each row of bytes, with the row's first byte lowest."""
    text = np.ascontiguousarray(words[:, ::-1]).tobytes().hex("\n", words.shape[1])
    return text + "\n"


def hex_of_numbers(words: Iterable[int], bits: int) -> str:
    return "".join(f"{word:0{-(-bits // 4)}x}\n" for word in words)
