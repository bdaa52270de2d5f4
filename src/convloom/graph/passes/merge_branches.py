"""Convolutions of one input whose results are only added are one convolution, as in RepVGG.

BatchNorm(Conv3x3(x)) + BatchNorm(Conv1x1(x)) + y  ->  Conv3x3(x) + y
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from convloom.graph import Graph, Node, constant
from convloom.graph.ops.convolution import Conv
from convloom.graph.ops.elementwise import Add
from convloom.graph.ops.normalization import BatchNorm
from convloom.graph.passes.fold_batch_norm import affine, scaled_layer, takes_folding
from convloom.graph.passes.fold_constants import has_value


class _Branch(NamedTuple):
    term: Node
    layer: Node  # the term itself, or what its BatchNorm reads
    op: Conv

    def folded(self) -> Node:
        step = affine(self.term, self.term.inputs, 0) if self.term is not self.layer else None
        return scaled_layer(self.layer, *step) if step else self.layer


def merge_branches(graph: Graph) -> Graph:
    """Each merged layer has the name of its widest branch."""

    def is_inner_sum(old: Node) -> bool:
        user = graph.only_user(old)
        return _is_sum(old) and user is not None and _is_sum(user)

    def terms(old: Node, new: Node) -> Iterator[tuple[Node, Node]]:
        pending = [*zip(old.inputs, new.inputs, strict=True)]
        while pending:
            old, new = pending.pop()
            if is_inner_sum(old):
                pending += zip(old.inputs, new.inputs, strict=True)
            else:
                yield old, new

    def branch(old: Node, term: Node) -> _Branch | None:
        layer = term
        if isinstance(term.op, BatchNorm) and all(map(has_value, term.inputs[1:])):
            if not graph.only_user(old):
                return None
            old, layer = old.inputs[0], term.inputs[0]
        if type(layer.op) is Conv and takes_folding(layer) and graph.only_user(old):
            return _Branch(term, layer, layer.op)
        return None

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if not _is_sum(node) or is_inner_sum(node):
            return None
        pairs = list(terms(node, node.with_inputs(*inputs)))
        branches = [found for pair in pairs if pair[1].type.batched and (found := branch(*pair))]
        widest = max(branches, key=lambda each: each.op.window.taps, default=None)
        merged = [each for each in branches if widest and _taps_within(each, widest)]
        if not widest or len(merged) < 2:
            return None
        others = [term for _, term in pairs if all(term is not each.term for each in merged)]
        total = reduce(Add(), others, _merged(merged, widest))
        return total.named(node.name) if others else total

    return graph.rewrite(rule)


def _is_sum(node: Node) -> bool:
    """Of two terms, of which only a constant may be broadcast, and none is counted twice."""
    if not isinstance(node.op, Add) or node.inputs[0] is node.inputs[1] or not node.type.batched:
        return False
    return all(x.shape == node.shape for x in node.inputs if x.type.batched)


def _taps_within(branch: _Branch, widest: _Branch) -> tuple[slice, ...] | None:
    """Where its weights lie among those of `widest`, if both slide alike over the same input."""
    own, wide = branch.op, widest.op
    is_alike = replace(own, window=wide.window) == wide and own.window.stride == wide.window.stride
    if not is_alike or branch.layer.inputs[0] is not widest.layer.inputs[0]:
        return None
    taps = [slice(None), slice(None)]
    for a, b in zip(own.window.axes, wide.window.axes, strict=True):
        start, between = divmod(b.before - a.before, b.dilation)
        is_in_step = not between and (a.kernel == 1 or a.dilation == b.dilation)
        if not is_in_step or not 0 <= start <= b.kernel - a.kernel:
            return None
        taps.append(slice(start, start + a.kernel))
    return tuple(taps)


def _merged(branches: list[_Branch], widest: _Branch) -> Node:
    x, weight, *_ = widest.layer.inputs
    weights, biases = np.zeros(weight.shape, np.float32), np.zeros(weight.shape[0])
    for branch in branches:
        _, own, *bias = branch.folded().inputs
        weights[_taps_within(branch, widest)] += own.value
        biases += bias[0].value if bias else 0
    return widest.layer.with_inputs(x, constant(weights, "weight"), constant(biases, "bias"))
