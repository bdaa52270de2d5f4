"""Build an exported folder with the system's C compiler, run it, and compare every output."""

import os
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from convloom.deployment import Deployment, Folder, Verification, compare, render
from convloom.embedded.export import checked_prefix
from convloom.embedded.storage import channels_last, row_major
from convloom.errors import ConvloomError
from convloom.graph import Array, Node
from convloom.tools import find_tool, run_tool

_ADVICE = (
    "verify needs a C compiler: apt-get install gcc (Debian, Ubuntu), xcode-select --install "
    "(macOS) or MSYS2's gcc (Windows), or name one in CC"
)


def interleaved(codes: Array) -> bytes:
    """Samples as the C takes them."""
    return (np.moveaxis(codes, 1, -1) if codes.ndim > 2 else codes).tobytes()


def verify_c(
    folder: Folder, deployment: Deployment, codes: Array, flags: Sequence[str] = ("-O2",)
) -> Verification:
    core = deployment.core
    try:
        prefix = checked_prefix(folder.settings["prefix"])
        layers = [
            (core.nodes[x["node"]], str(x["title"]), int(x["offset"]), bool(x["channels_last"]))
            for x in folder.settings["layers"]
        ]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ConvloomError(f"the manifest in {folder.path} is damaged; export again") from error

    with tempfile.TemporaryDirectory() as scratch:
        program = _Program(folder.path, prefix, len(core.outputs), Path(scratch), flags)

        def probe(sample: int) -> dict[Node, Array]:
            arenas = program.run(codes[sample : sample + 1], "layers")
            if len(arenas) % len(layers):
                return {}
            return {
                node: np.take(
                    arena, at + (channels_last if last else row_major)(node.shape), mode="clip"
                )
                for (node, _, at, last), arena in reversed(
                    list(zip(layers, np.split(arenas, len(layers)), strict=True))
                )
            }

        results = program.run(codes)
        ends = np.cumsum([node.type.size for node in core.outputs])
        if len(results) != len(codes) * ends[-1]:
            raise ConvloomError(
                f"{prefix}.h in {folder.path} no longer has the model's sizes; export again"
            )
        outputs = np.split(results.reshape(len(codes), -1), ends[:-1], axis=1)
        titles = {node: title for node, title, _, _ in reversed(layers)}
        return compare(f"the C in {folder.path}", deployment, codes, outputs, probe, titles=titles)


class _Program:
    def __init__(
        self, sources: Path, prefix: str, outputs: int, scratch: Path, flags: Sequence[str]
    ) -> None:
        self._sources, self._scratch = sources, scratch
        chosen, *options = shlex.split(os.environ.get("CC", "")) or [""]
        compiler = find_tool(*([chosen] if chosen else ["cc", "clang", "gcc"]), advice=_ADVICE)
        harness = render(
            "convloom.embedded", "harness.c.jinja", p=prefix, P=prefix.upper(), outputs=outputs
        )
        (scratch / "harness.c").write_text(harness)
        folder = sources.resolve()
        files = ["-iquote", folder, "harness.c", folder / f"{prefix}.c", "-o", "harness.exe"]
        command = [compiler, *options, "-std=c99", *flags, *files]
        run_tool(command, scratch, f"the C in {sources} does not compile; mend it or export again")

    def run(self, codes: Array, *mode: str) -> Array:
        (self._scratch / "samples").write_bytes(interleaved(codes))
        command = [self._scratch / "harness.exe", "samples", "results", *mode]
        run_tool(command, self._scratch, f"the C in {self._sources} crashed; export it again")
        return np.fromfile(self._scratch / "results", np.uint8)
