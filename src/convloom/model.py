"""A model: a graph, and what a user needs to know to feed it and read its answers."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from convloom.errors import ConvloomError, ConvloomWarning
from convloom.files import PathLike
from convloom.graph import Graph, Shape, format_shape
from convloom.passes.initialise import seeded
from convloom.passes.layout import absorb_transposes, is_channels_last
from convloom.passes.normalize import Normalization, normalized

Fit = Literal["stretch", "crop"]


@dataclass(frozen=True)
class Picture:
    """How a picture file becomes a sample. Size and channels are those of the model's input.

    It is turned upright, laid over white, and stretched, or cropped about its centre, with a
    bilinear filter. `white` is what a white pixel then becomes, or None if the model was trained
    on values that no picture has.
    """

    fit: Fit = "stretch"
    white: float | None = 255.0


@dataclass(frozen=True)
class LayerLoss:
    """What quantising one layer cost: its own signal to noise, and where the noise comes from."""

    name: str
    snr_db: float
    note: str


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Immutable: `dataclasses.replace(model, graph=...)` gives a changed copy.

    `normalization` records a step that the graph already holds, so the model takes raw values.
    `unbatched` names the inputs and outputs that have no batch axis in the file they came from.
    With `mixes_samples`, that file lets the samples of a batch affect each other, so this graph
    stands for it only on a batch of one.
    """

    graph: Graph
    classes: tuple[str, ...] = ()
    picture: Picture = Picture()
    normalization: Normalization | None = None
    name: str = "model"
    unbatched: frozenset[str] = frozenset()
    mixes_samples: bool = False
    from_pytorch: bool = False
    held_out: str = ""  # a digest of the samples that training set aside, if it chose them
    losses: tuple[LayerLoss, ...] = ()  # as `quantize` measured them

    @property
    def input_shape(self) -> Shape:
        """One sample of the first input, in the model's own axis order."""
        return self.graph.inputs[0].shape

    @cached_property
    def channels_last(self) -> bool:
        return is_channels_last(self.graph, self.graph.inputs[0])

    def normalized(self, normalization: Normalization) -> "Model":
        """The model with `normalization` put in front of it."""
        if self.normalization == normalization:
            return self
        if self.normalization:
            raise ConvloomError(
                f"{self.name} already takes raw values and computes {self.normalization}; "
                "leave out --mean, --std and --bgr"
            )
        axis = len(self.input_shape) - 1 if self.channels_last else 0
        graph = absorb_transposes(normalized(self.graph, normalization, axis))
        return replace(self, graph=graph, normalization=normalization)

    def with_weights(self) -> "Model":
        """The model itself, or if it has no weights yet, a copy with seeded random ones."""
        if self.graph.has_values:
            return self
        warnings.warn(f"{self.name} is untrained, so it gets random weights", ConvloomWarning, 3)
        return replace(self, graph=seeded(self.graph))

    def save(self, path: PathLike) -> None:
        """Write an ONNX file. An older file at `path` is replaced only once the new is whole."""
        from convloom.onnx_io.saving import save_model

        save_model(self.with_weights(), path)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(format_shape(node.shape) for node in nodes)
            for nodes in (self.graph.inputs, self.graph.outputs)
        )
        parameters = sum(node.type.size for node in self.graph.parameters)
        return f"<Model {self.name}: {inputs} -> {outputs}, {parameters:,} parameters>"
