"""What each operator does with an axis that is padded at its end. Axes are counted from the end."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from onnx import NodeProto

from tuner.compiler.readers.onnx.operators import elementwise, reductions
from tuner.compiler.readers.onnx.parsing import attributes_of, operator_name
from tuner.compiler.readers.onnx.partition.facts import Facts

POINTWISE = {*elementwise.OPERATORS, "Identity", "Dropout"}


class Onward(NamedTuple):
    axis: int  # of the outputs
    growth: Fraction = Fraction(1)  # of their length, for each element that the input gains
    masked: bool = False  # the node must read zeros past the true end
    averaged: bool = False  # it takes the mean along the axis


class _Node(NamedTuple):
    proto: NodeProto
    facts: Facts
    rank: int  # of the input
    axis: int

    def attribute(self, name: str, default: Any = None) -> Any:
        return attributes_of(self.proto).get(name, default)

    def listed(self, number: int, name: str, default: Any = None) -> Any:
        """Returns None for an input that is no constant."""
        given = self.proto.input[number : number + 1]
        return self.facts.numbers(given[0]) if any(given) else self.attribute(name, default)

    def from_end(self, axes: Sequence[int], rank: int = 0) -> list[int]:
        return [axis - (rank or self.rank) * (axis >= 0) for axis in axes]

    def unless(self, axes: Sequence[int] | None) -> Onward | None:
        """The node works along these axes, and leaves the others alone."""
        return Onward(self.axis) if axes and self.axis not in self.from_end(axes) else None

    def without(self, axes: Sequence[int] | None) -> Onward | None:
        later = sum(one > self.axis for one in self.from_end(axes or ()))
        return self.unless(axes) and Onward(self.axis + later)


def onward(node: NodeProto, at: int, axis: int, facts: Facts, rank: int) -> Onward | None:
    """Returns None if padding this input would change the true part of the outputs.

    `rank` is 0 if unknown.
    """
    kind = operator_name(node)
    if kind in POINTWISE:
        return Onward(axis)
    if at and kind != "Concat":
        return None
    if kind in ("MatMul", "Gemm"):
        weighted = len(facts.shape(node.input[1]) or ()) == 2 and not attributes_of(node).get("transA")
        return Onward(axis) if weighted and axis < -1 else None
    return _RULES[kind](_Node(node, facts, rank, axis)) if kind in _RULES and rank >= -axis else None


def _conv(node: _Node) -> Onward | None:
    if (at := node.rank + node.axis - 2) < 0:
        return node.unless([1])
    stride, padding = node.attribute("strides", [1] * node.rank)[at], node.attribute("auto_pad", "NOTSET")
    if node.proto.op_type == "ConvTranspose":
        plain = not node.attribute("output_shape") and "SAME" not in padding
        return Onward(node.axis, Fraction(stride), masked=True) if plain else None
    if "SAME" in padding:
        return Onward(node.axis, masked=True) if stride == 1 else None
    return Onward(node.axis, Fraction(1, stride), node.attribute("pads", [0] * node.rank)[node.axis] > 0)


def _pad(node: _Node) -> Onward | None:
    if any(node.proto.input[3:]) or not (pads := node.listed(1, "pads")):
        return None
    mode = node.attribute("mode", "constant")
    if pads[node.axis] <= 0 and mode != "wrap":
        return Onward(node.axis)
    zeros = mode == "constant" and node.listed(2, "value", 0) in (0, [0])
    return Onward(node.axis, masked=True) if zeros else None


def _unsqueeze(node: _Node) -> Onward | None:
    axes = node.listed(1, "axes") or ()
    rank = node.rank + len(axes)
    kept = [axis for axis in range(-rank, 0) if axis not in node.from_end(axes, rank)]
    return Onward(kept[node.axis]) if axes else None


def _transpose(node: _Node) -> Onward:
    order = list(node.attribute("perm") or range(node.rank)[::-1])
    return Onward(order.index(node.rank + node.axis) - node.rank)


def _reduce(node: _Node) -> Onward | None:
    axes = node.listed(1, "axes")
    if not node.attribute("keepdims", 1):
        return node.without(axes)
    if node.proto.op_type == "ReduceMean" and node.axis in node.from_end(axes or ()):
        whole = "float" not in node.facts.element(node.proto.input[0])
        return None if whole else Onward(node.axis, masked=True, averaged=True)
    return node.unless(axes)


def _from_axis_on(node: _Node, default: int) -> Onward | None:
    return node.unless(range(node.attribute("axis", default) % node.rank, node.rank))


def _softmax(node: _Node) -> Onward | None:
    return _from_axis_on(node, 1) if node.facts.opset < 13 else node.unless([node.attribute("axis", -1)])


def _slice(node: _Node) -> Onward | None:
    """It may cut a fixed number of elements off either end of the axis."""
    starts, ends = node.listed(1, "starts") or (), node.listed(2, "ends")
    axes, steps = node.listed(3, "axes", range(len(starts))), node.listed(4, "steps", [1] * len(starts))
    if starts and ends and axes and steps and node.axis in node.from_end(axes):
        at = node.from_end(axes).index(node.axis)
        return (
            Onward(node.axis)
            if steps[at] == 1 and starts[at] >= 0 and not 0 <= ends[at] < 2**31 - 1
            else None
        )
    return node.unless(axes)


_RULES: dict[str, Callable[[_Node], Onward | None]] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), _conv),
    **dict.fromkeys(reductions.REDUCTIONS, _reduce),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(("Split", "Concat"), lambda node: node.unless([node.attribute("axis", 0)])),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), lambda node: _from_axis_on(node, -1)),
    "BatchNormalization": lambda node: node.unless([1]),
    "InstanceNormalization": lambda node: (
        node.unless([1]) and Onward(node.axis, masked=node.rank + node.axis > 1)
    ),
    "Pad": _pad,
    "Slice": _slice,
    "Squeeze": lambda node: node.without(node.listed(1, "axes")),
    "Unsqueeze": _unsqueeze,
    "Transpose": _transpose,
}
