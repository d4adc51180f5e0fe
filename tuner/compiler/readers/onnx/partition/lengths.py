"""Lets one plan serve many lengths of a sequence, since a kernel has its sizes compiled in.

A part's inputs are padded at the end of that axis, and its outputs are cut off again. That is exact if no
node lets a later position change an earlier one. A convolution would, so it reads zeros from the true end on.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from fractions import Fraction

from onnx import NodeProto, helper

from tuner.compiler.readers.onnx.operators import padded
from tuner.compiler.readers.onnx.parsing import attributes_of, key_of
from tuner.compiler.readers.onnx.partition.axes import POINTWISE, Onward, onward
from tuner.compiler.readers.onnx.partition.facts import Facts

_MOST_AXES = 5
_KEEPING_RANK = ("Slice", "Split", "Concat", "Pad", "InstanceNormalization", "LayerNormalization", "Softmax")


class Lengths:
    """Finds the axis that varies in each tensor, starting from the inputs of the products."""

    def __init__(self, facts: Facts) -> None:
        self._facts, self.axes, self._ranks = facts, dict[str, int](), dict[str, int]()
        self._readers = defaultdict[str, list[NodeProto]](list)
        self._writers = {name: node for node in facts.nodes for name in node.output}
        for node in facts.nodes:
            for name in node.input:
                self._readers[name].append(node)
            self._ranks |= dict.fromkeys(node.output, self._rank_after(node))
        # A convolution shows the rank of its input, which later nodes then hand on.
        for node in (one for one in facts.nodes if one.op_type in ("Conv", "ConvTranspose")):
            self._ranks[node.input[0]] = self._rank(node.input[1])
        for node in sorted(facts.nodes, key=lambda one: "Conv" not in one.op_type):
            if axis := self._first_axis(node):
                self._spread(node.input[0], axis)

    def takes(self, node: NodeProto) -> bool:
        """Says whether the node may run on padded tensors."""
        varying = [(at, name) for at, name in enumerate(node.input) if name in self._facts.varying]
        found = [
            self._onward(node, at, self.axes[name]) if name in self.axes else None for at, name in varying
        ]
        written = [name for name in node.output if name in self._facts.varying]
        return all(one and all(self.axes.get(name) == one.axis for name in written) for one in found)

    def masked(
        self, nodes: Sequence[NodeProto], inputs: Sequence[str]
    ) -> tuple[list[NodeProto], dict[str, int]]:
        """Returns the nodes for these padded inputs, and what each tensor gains for a unit of padding."""
        reached, links = set(inputs), defaultdict[str, list[tuple[str, Fraction]]](list)
        first: dict[str, Onward] = {}  # by the node, for its first input
        for node in nodes:
            for at, name in enumerate(node.input):
                if name in reached and name in self.axes and (how := self._onward(node, at, self.axes[name])):
                    first |= {} if at else {key_of(node): how}
                    for output in filter(None, () if how.averaged else node.output):
                        reached.add(output)
                        links[name].append((output, how.growth))
                        links[output].append((name, 1 / how.growth))
        gains, pending = dict.fromkeys(inputs[:1], Fraction(1)), deque(inputs[:1])
        while pending:
            for other, growth in links[name := pending.popleft()]:
                if other not in gains:
                    gains[other] = gains[name] * growth
                    pending.append(other)
        unit = math.lcm(*(one.denominator for one in gains.values()))
        rates = {name: int(gain * unit) for name, gain in gains.items()}
        changed: list[NodeProto] = []
        for node in nodes:
            how = first.get(key_of(node))
            rate = rates.get(node.input[0]) if how and how.masked else None
            changed += _with_mask(node, self.axes[node.input[0]], rate) if rate else [node]
        return changed, rates

    def _first_axis(self, node: NodeProto) -> int | None:
        """A convolution's batch is the last guess."""
        if node.op_type in ("MatMul", "Gemm") and self._onward(node, 0, -2):
            shape = self._facts.shape(node.input[0]) or (None, None)
            axes = [*range(-2, -len(shape) - 1, -1)]
        elif node.op_type in ("Conv", "ConvTranspose") and (rank := self._rank(node.input[1])):
            shape, axes = self._facts.shape(node.input[0]) or (None,) * rank, [*range(2 - rank, 0), -rank]
        else:
            return None
        return next((axis for axis in axes if shape[axis] is None), None)

    def _spread(self, first: str, axis: int) -> None:
        pending = deque([(first, axis)])
        while pending:
            name, axis = pending.popleft()
            if name in self.axes or name not in self._facts.varying:
                continue
            self.axes[name] = axis
            for node in self._readers[name]:
                if how := self._onward(node, list(node.input).index(name), axis):
                    pending.extend((output, how.axis) for output in node.output)
            for at, source in enumerate(self._writers[name].input if name in self._writers else ()):
                for own in range(-_MOST_AXES, 0):
                    if (how := self._onward(self._writers[name], at, own)) and how.axis == axis:
                        pending.append((source, own))

    def _onward(self, node: NodeProto, at: int, axis: int) -> Onward | None:
        return onward(node, at, axis, self._facts, self._rank(node.input[at]))

    def _rank(self, name: str) -> int:
        """Returns 0 if it is not known."""
        return len(self._facts.shape(name) or ()) or self._ranks.get(name, 0)

    def _rank_after(self, node: NodeProto) -> int:
        """ONNX Runtime loses the rank after a Reshape to a computed shape, and some nodes show it again."""
        if node.op_type in ("Conv", "ConvTranspose"):
            return self._rank(node.input[1])
        if node.op_type == "Transpose":
            return len(attributes_of(node).get("perm", ()))
        if node.op_type in POINTWISE:
            return max(map(self._rank, node.input)) if self._rank(node.input[0]) else 0
        return self._rank(node.input[0]) if node.op_type in _KEEPING_RANK else 0


def _with_mask(node: NodeProto, axis: int, rate: int) -> Iterator[NodeProto]:
    changed = NodeProto.FromString(node.SerializeToString())
    how = {"along": axis, "rate": rate, "averaged": node.op_type == "ReduceMean"}
    if node.op_type == "InstanceNormalization":
        changed.input.append(padded.PADDING)
        masking = changed
    else:
        changed.input[0] = f"{key_of(node)} masked"
        masking = helper.make_node("Masked", [node.input[0], padded.PADDING], changed.input[:1])
        masking.name = node.name or key_of(node)
    masking.domain = padded.DOMAIN
    masking.attribute.extend(helper.make_attribute(name, value) for name, value in how.items())
    yield masking
    if masking is not changed:
        yield changed
