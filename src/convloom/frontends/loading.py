"""Everything that MODEL may be, as a `Model`."""

import difflib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from convloom.errors import ConvloomError, InputShapeNeededError, ShapeError
from convloom.frontends.formats import is_tflite, refuse_by_name
from convloom.frontends.importing.files import model_bytes
from convloom.frontends.layers import Layer, Layers, build
from convloom.frontends.layers.presets import PRESETS, build_preset
from convloom.frontends.layers.text import EXAMPLE, looks_like_layers, parse_layers
from convloom.frontends.torch.installed import has_torch
from convloom.frontends.user_code import named_object
from convloom.graph import Array, Graph, Shape, format_shape
from convloom.graph.passes.normalize import Normalization
from convloom.model import Model
from convloom.support.files import PathLike, write_atomically
from convloom.support.forking import cached_property
from convloom.support.options import option
from convloom.support.parsing import ShapeLike, parse_shapes

if TYPE_CHECKING:
    import onnx
    import torch

ModelLike: TypeAlias = (
    "Model | UnsizedModel | PathLike | bytes | Layers | Graph | onnx.ModelProto | torch.nn.Module"
)
DataShape = Shape | Callable[[], Shape] | None

_IN_PYTHON_FILE = re.compile(r"(?P<path>.+\.py):(?P<name>[\w.]*)", re.IGNORECASE)
_TIMM = "timm:"
_MODEL_FORMS = (
    f"a preset ({', '.join(PRESETS)}), an .onnx, .tflite or .cfg file, file.py:Name, timm:NAME, "
    f"or {EXAMPLE}"
)


@dataclass(frozen=True)
class UnsizedModel:
    """A model whose input has free sizes. It is built anew for each shape that it meets."""

    source: Any = field(repr=False)
    name: str
    normalization: Normalization | None = None

    @property
    def is_onnx(self) -> bool:
        return _comes_from("onnx", self.source)

    def __call__(self, *inputs: Array) -> Array | tuple[Array, ...]:
        return self._sized_for(inputs)(*inputs)

    def activations(
        self, x: Array | tuple[Array, ...], layers: str | Sequence[str] | None = None
    ) -> dict[str, Array]:
        """As `Model.activations`."""
        return self._sized_for(x if isinstance(x, tuple) else (x,)).activations(x, layers)

    @cached_property
    def _latest(self) -> dict[tuple[Shape, ...], Model]:
        return {}

    def _sized_for(self, batches: tuple[Array, ...]) -> Model:
        shapes = tuple(np.shape(x)[1:] for x in batches)
        if (model := self._latest.get(shapes)) is None:
            self._latest.clear()
            model = self._latest[shapes] = load(self, shapes)
        return model

    def save(self, path: PathLike) -> None:
        """Write an ONNX model as it came, with its sizes still free."""
        if self.normalization or not self.is_onnx:
            raise InputShapeNeededError(
                f"{self.name} has no fixed input shape to save",
                f"load it with {option('input_shape')}",
            )
        write_atomically(path, self.source.SerializeToString())


def load(
    model: ModelLike,
    input_shape: ShapeLike | None = None,
    *,
    normalization: Normalization | None = None,
    data_shape: DataShape = None,
    classes: int | None = None,
    lenient: bool = False,
) -> Model:
    """As `cl.load`, for jobs that need the graph now.

    `data_shape`, channels first, stands in for a missing `input_shape`; a function is called only
    if it is needed. `classes` sizes a preset's last layer. `lenient` leaves unknown ops in.
    """
    unsized = read_source(model, normalization, with_weights=not lenient)
    shapes = () if input_shape is None else parse_shapes(input_shape)
    loaded = _built(unsized.source, unsized.name, shapes, data_shape, classes, lenient)
    return loaded.normalized(unsized.normalization) if unsized.normalization else loaded


@contextmanager
def drawing_from(seed: int, model: ModelLike) -> Iterator[None]:
    """While `model` loads, `seed` decides the weights that PyTorch draws for it."""
    is_script = isinstance(model, str | os.PathLike) and _IN_PYTHON_FILE.fullmatch(os.fspath(model))
    source = model.source if isinstance(model, UnsizedModel) else model
    if not (_comes_from("torch", source) or (is_script and has_torch())):
        yield
        return
    from convloom.frontends.torch.side_effects import generators_seeded

    with generators_seeded(seed % 2**64):
        yield


def _comes_from(package: str, thing: object) -> bool:
    """Whether `thing` is of one of a package's classes. It does not import the package."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(thing).__mro__)


def read_source(
    model: Any, normalization: Normalization | None, *, with_weights: bool = True
) -> UnsizedModel:
    """Read whatever files `model` names. The source is then a name or an object."""
    name = "model"
    if isinstance(model, str | os.PathLike):
        model, name = _from_text(os.fspath(model), with_weights)
    if not isinstance(model, UnsizedModel):
        return UnsizedModel(model, name, normalization)
    if normalization and model.normalization not in (None, normalization):
        raise ConvloomError(f"{model.name} already computes {model.normalization}", "give it once")
    return replace(model, normalization=normalization or model.normalization)


def _from_text(text: str, with_weights: bool) -> tuple[object, str]:
    if text.lower() in PRESETS:
        return text.lower(), text.lower()
    if text.lower().startswith(_TIMM):
        return _TIMM + text[len(_TIMM) :], text[len(_TIMM) :]
    if found := _IN_PYTHON_FILE.fullmatch(text):
        path, name = Path(found["path"]), found["name"]
        return named_object(path, name, with_weights=with_weights), name
    if text.lower().endswith(".py"):
        return named_object(Path(text), ""), ""
    if text.lower().endswith(".cfg"):
        return Path(text), Path(text).stem
    # os.path answers False where pathlib would raise, as for a layer list too long for a name.
    if text.lower().endswith((".onnx", ".tflite")) or os.path.isfile(text):  # noqa: PTH113
        return _from_file(Path(text)), Path(text).stem
    if os.path.isfile(inside := os.path.join(text, "model.onnx")):  # noqa: PTH113, PTH118
        raise ConvloomError(f"{text} is a folder", f"give the model in it, {inside}")
    if os.path.isdir(text):  # noqa: PTH112
        refuse_by_name(Path(text))
    if looks_like_layers(text):
        return parse_layers(text), "model"
    close = difflib.get_close_matches(text[:40].lower(), PRESETS, n=1)
    remedy = f"did you mean {close[0]}?" if close else f"MODEL is {_MODEL_FORMS}"
    raise ConvloomError(f"there is no preset or file called {text!r:.200}", remedy)


def _from_file(path: Path) -> object:
    """The bytes of a TFLite file, or an ONNX model."""
    content = model_bytes(path)
    if is_tflite(content) or path.suffix.lower() == ".tflite":
        return content
    from convloom.frontends.onnx.file import read_file

    return read_file(path, content)


def _built(
    source: Any,
    name: str,
    shapes: Sequence[Shape],
    data_shape: DataShape,
    classes: int | None,
    lenient: bool,
) -> Model:
    def from_data() -> Shape | None:
        return data_shape() if callable(data_shape) else data_shape

    if isinstance(source, Graph | Model):
        return _checked(Model(source, name=name) if isinstance(source, Graph) else source, shapes)
    if isinstance(source, bytes) or _comes_from("onnx", source):
        read = partial(_reader(source), source, *shapes, name=name, lenient=lenient)
        try:
            return read()
        except InputShapeNeededError:
            return read(data_shape=from_data())
    is_torch = _comes_from("torch", source)
    if not is_torch and not isinstance(source, str | Path | Layer | list | tuple):
        raise ConvloomError(f"a {type(source).__name__} is not a model", f"give {_MODEL_FORMS}")
    if len(shapes) > 1 and not is_torch:
        raise ConvloomError(
            f"{option('input_shape')} gives {len(shapes)} shapes, but {name} takes one",
            needed=1,
            got=len(shapes),
        )
    if isinstance(source, str) and source.startswith(_TIMM):
        from convloom.frontends.torch.timm_nets import read_timm

        return read_timm(name, shapes[0] if shapes else None, lenient)
    if isinstance(source, Path):
        from convloom.frontends.darknet.reading import read_darknet

        return read_darknet(source, *shapes)
    shape = shapes[0] if shapes else from_data()
    if isinstance(source, str):
        return Model(_preset(source, shape, classes, is_stated=bool(shapes)), name=name)
    if shape is None:
        raise InputShapeNeededError(
            "this model does not say how large its input is",
            "give the shape of one sample, channels first, "
            f"as in {option('input_shape', '1x28x28')}",
        )
    if is_torch:
        from convloom.frontends.torch.from_torch import from_torch

        return from_torch(source, shapes or shape, lenient=lenient)
    return Model(build(source, shape), name=name)


def _reader(source: object) -> Callable[..., Model]:
    """Each is imported on first use, as its schema takes a while to load."""
    if isinstance(source, bytes):
        from convloom.frontends.tflite.reading import read_tflite

        return read_tflite
    from convloom.frontends.onnx.reading import read_onnx

    return read_onnx


def _preset(name: str, shape: Shape | None, classes: int | None, is_stated: bool) -> Graph:
    """A preset for pictures keeps its own size if the data's is too small: they are resized."""
    own = PRESETS[name].input_shape
    try:
        return build_preset(name, shape, classes)
    except ShapeError:
        if is_stated or shape is None or not len(shape) == len(own) == 3:
            raise
        return build_preset(name, (shape[0], *own[1:]), classes)


def _checked(model: Model, shapes: Sequence[Shape]) -> Model:
    own = [node.shape for node in model.graph.inputs]
    if list(shapes) != own[: len(shapes)]:
        takes, given = (", ".join(map(format_shape, group)) for group in (own, shapes))
        layout = ", channels last" if model.channels_last else ""
        raise ConvloomError(
            f"{model.name} takes {takes}{layout}, not {given}",
            f"leave out {option('input_shape')}",
            needed=own,
            got=list(shapes),
        )
    return model
