"""Estimated cycles per item. Every choice between two ways to compute is made on these."""

import math
from dataclasses import dataclass

from convloom.graph import Graph, Node, Window
from convloom.graph.ops.convolution import Conv, ConvInputGradient, ConvWeightGradient
from convloom.graph.ops.formula import FormulaOp
from convloom.graph.ops.movement import Reshape, Scatter, Transpose
from convloom.graph.ops.pooling import Pool
from convloom.graph.ops.reduction import BatchSum, Reduce
from convloom.kernels.target import Target
from convloom.kernels.values import BYTES
from convloom.native.choices import choose, quickest
from convloom.native.kernels.lookup import cycles_per_vector
from convloom.native.kernels.outer_products import outer_tiles
from convloom.native.kernels.tiling import choose_tile, sparse_tile
from convloom.native.ops import (
    ELEMENTS,
    ChannelTable,
    Copy,
    Paired,
    SparseConv,
    Total,
    dot_of,
    is_per_item,
)
from convloom.native.tiles import FromTiles, ToTiles
from convloom.support.arena import round_up

# Bytes a cycle that one core draws from the shared cache, and from memory.
_SHARED_CACHE, _MEMORY = 24, 7
_LEAVES_SHARED_CACHE = 2 << 20  # a layer's weights above this belong to a net that does not fit
_CYCLES_PER_LAYER = 4000  # to call its kernels for one item
_BFLOAT16_GAIN = 1.2  # of the products of a small net, which only channels in the lanes get
_LEAST_BUNDLES, _LARGEST_BUNDLE = 16, 8
_LEAST_USES = 4  # of each weight by an item, for its products to hide the fetching
_WITH_ITEMS = 0.6  # of the time of a dense layer, if several items fill its tile
_PASSES = 6  # that a training step makes over a tensor, for each product that it takes part in
_INSTRUCTIONS = {"exp": 16, "log": 30, "tanh": 28, "div": 8, "sqrt": 12}  # all others are one


def instructions(node: Node) -> int:
    """About how many a vector of an elementwise op takes."""
    assert isinstance(node.op, FormulaOp)
    primitives: list[str] = []
    arity = len(node.inputs)
    node.op.expression(arity).interpret(
        [None] * arity, lambda _: None, lambda name, *_: primitives.append(name)
    )
    return sum(_INSTRUCTIONS.get(name, 1) for name in primitives)


@dataclass(frozen=True)
class Machine:
    """A target with 1 or all of its lanes given to `samples`. A batch has about `items`."""

    target: Target
    samples: int
    items: int = 1
    training: bool = False
    bfloat16: bool = False  # convolutions may round what they read
    bundles: int = 0  # if set, the items make this many tasks, each with one weight gradient

    @property
    def bundle(self) -> float:
        """How many items a task has."""
        return max(1, self.items / self.bundles) if self.bundles else 1

    def vectors(self, node: Node) -> float:
        if self.samples > 1 and node.type.batched:
            return node.type.size
        channels = node.shape[0] if node.shape else 1
        return node.type.size / channels * math.ceil(channels / self.target.lanes)

    def cycles(self, node: Node) -> float:
        match op := node.op:
            case Conv() | ConvInputGradient():
                if isinstance(op, SparseConv):
                    tile = sparse_tile(node, self.target)
                else:
                    lanes = self.target.lanes // self.samples
                    tile = choose_tile(node, Window(), self.target, lanes)
                own = tile.cycles
                if self.samples == 1 and node.type.size == node.shape[0]:
                    own *= _WITH_ITEMS if self.holds_weights_still(node) else 1
                # Weights are fetched ahead, so the lesser of the two times mostly hides.
                lesser, greater = sorted((own, self._weight_traffic(node)))
                return greater + lesser / 5 + self._tensor_traffic(node)
            case ConvWeightGradient() if self.samples == 1:
                own = min(outer_tiles(node, self.target).values())
                return own * (1 if is_per_item(node) else self.items)
            case ConvWeightGradient():
                return op.macs(node) * 0.6 * (1 if is_per_item(node) else self.items)
            case ToTiles() | FromTiles():
                image, tiles = (
                    (node.inputs[0], node) if isinstance(op, ToTiles) else (node, *node.inputs)
                )
                elements = tiles.shape[0] // image.shape[0]
                grid = math.prod(tiles.shape[-2:]) / math.prod(image.shape[-2:])
                per_element = (
                    1.9 + elements / 20 if isinstance(op, ToTiles) else 1.2 + elements / 30
                )
                return self.vectors(image) * grid * elements * per_element
            case BatchSum():
                return self.vectors(node.inputs[0]) * self.items
            case Total():
                return self.vectors(node.inputs[0]) * self.items / self.bundle
            case Reduce():
                return self.vectors(node.inputs[0])
            case Pool():
                return self.vectors(node) * op.window.taps / 2
            case Copy() if self.samples == 1 and not self.training and _is_shuffled(node.inputs[0]):
                return node.type.size / 2  # its lanes are gathered one by one
            case FormulaOp():
                return self.vectors(node) / 2
            case Paired():
                return self.vectors(node) * 3
            case Scatter():
                return self.vectors(node) * 4
            case ChannelTable():
                return self.vectors(node) * cycles_per_vector(node, self.target)
        return self.vectors(node)

    def holds_weights_still(self, node: Node) -> bool:
        """Whether to read a product's weights once for the batch, though its operands then wait."""
        weights, operands = node.inputs[1].type.size, node.inputs[0].type.size + node.type.size
        is_reused = node.type.size >= _LEAST_USES * node.shape[0]
        room = self.target.cache_bytes / (1 if is_reused else 2)
        is_large = 4 * weights > max(room, 8 * operands * self.samples)
        return self.training and self.items > 1 and is_large

    def _weight_traffic(self, node: Node) -> float:
        size = node.inputs[1].type.size * (BYTES[dot.weights] if (dot := dot_of(node)) else 4)
        if self.holds_weights_still(node):
            return size / _MEMORY / self.items
        return size / (_MEMORY if size > _LEAVES_SHARED_CACHE else _SHARED_CACHE)

    def _tensor_traffic(self, node: Node) -> float:
        width = BYTES[ELEMENTS[node.inputs[0].type.dtype]]
        size = (node.inputs[0].type.size + node.type.size) * width * self.samples
        return size / _SHARED_CACHE if size > self.target.cache_bytes / 2 else 0


def _is_shuffled(x: Node) -> bool:
    return isinstance(x.op, Reshape) and isinstance(x.inputs[0].op, Transpose)


def training_machine(graph: Graph, batch: int, target: Target, bfloat16: bool = False) -> Machine:
    """Samples in the lanes waste none on a narrow net. Channels keep a large one's maps in cache.

    The count of threads has no say, since the bytes of a run must not depend on it.
    """
    products = [node for node in graph.nodes if isinstance(node.op, Conv)]

    def cycles(machine: Machine) -> float:
        tensors = (x for node in products for x in (node.inputs[0], node))
        sizes = [4 * machine.samples * x.type.size for x in tensors]
        spilled = sum(size for size in sizes if size > 2 * _LEAVES_SHARED_CACHE)
        far = sum(size for size in sizes if size > target.cache_bytes / 4)
        waiting = _PASSES * (spilled / _MEMORY + far / _SHARED_CACHE * 2 / 3)
        gain = _BFLOAT16_GAIN if machine.bfloat16 and machine.samples == 1 else 1
        each = sum(map(machine.cycles, products)) / gain + waiting
        each += sum(map(machine.vectors, products)) + _CYCLES_PER_LAYER * len(products)
        return each * max(machine.items, 2)  # a lone item leaves a second core idle

    # Bundles keep the sums of small items in cache. A large item would gain little by it.
    largest = 4 * max((node.type.size for node in products), default=1)
    bundle = max(1, min(target.cache_bytes // largest, _LARGEST_BUNDLE))
    bundles = round_up(-(-batch // bundle), _LEAST_BUNDLES)
    bundles = choose("bundles", bundles if bundles < batch else 0, (0, 1, 2))
    machines = (
        Machine(target, target.lanes, -(-batch // target.lanes), True, bfloat16),
        Machine(target, 1, batch, True, bfloat16, bundles),
    )
    return quickest("lanes", {machine: cycles(machine) for machine in machines})
