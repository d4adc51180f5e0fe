"""One part of a model, as a model of its own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from tuner.compiler.graph.builder import along
from tuner.compiler.readers.model_file import ModelFile
from tuner.compiler.readers.onnx.file import whole_model
from tuner.compiler.readers.onnx.operators.padded import PADDING
from tuner.compiler.readers.onnx.parsing import inputs_of, key_of, label_of, reads
from tuner.compiler.readers.onnx.partition.facts import Facts, with_graph
from tuner.compiler.readers.onnx.partition.lengths import Lengths
from tuner.compiler.readers.onnx.partition.sessions import faults_reported, open_session
from tuner.errors import Unsupported
from tuner.kernels.core.operands import Array
from tuner.kernels.core.tensor import ceil_div

_SHORTEST = 32  # of the padded lengths, which are the powers of two


class DeviceCall(NamedTuple):
    """Holds what the device runs for a part, and the axis and the excess of each padded output."""

    file: ModelFile
    feed: dict[str, Array]
    excess: Mapping[str, tuple[int, int]]

    def cut(self, outputs: Sequence[Array]) -> dict[str, Array]:
        found = dict(zip(self.file.outputs, outputs, strict=True))
        for name, (axis, excess) in self.excess.items():
            if (length := found[name].shape[axis] - excess) < 1:
                raise Unsupported(f"{name} is empty")
            found[name] = np.asarray(along(found[name], axis, slice(length)), order="C")
        return found


@dataclass(eq=False)
class Part:
    """`reasons` say why ONNX Runtime gets it. A part for the device has none."""

    facts: Facts
    nodes: Sequence[NodeProto]  # with the steady ones that they need
    inputs: Sequence[str]
    outputs: Sequence[str]
    reasons: Sequence[str]
    lengths: Lengths | None = None  # if its inputs are padded
    path: Path | None = None  # if it is the whole of that file
    _files: dict[tuple[str, ...], tuple[ModelFile, dict[str, int]]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return label_of(self.nodes[-1]) if self.nodes else self.outputs[0]

    @property
    def key(self) -> object:
        return tuple(map(key_of, self.nodes)), tuple(self.outputs), bool(self.reasons)

    def on_cpu(self, values: Mapping[str, Any]) -> dict[str, Any]:
        session, feed = self._session, {name: values[name] for name in self.inputs if name in values}
        with faults_reported():
            return dict(zip(self.outputs, session.run(self.outputs, feed), strict=True))

    def on_device(self, values: Mapping[str, Any]) -> DeviceCall:
        """An input whose length is 1 may be meant for broadcasting, so it is never padded."""
        feed = {name: np.asarray(values[name], order="C") for name in self.inputs}
        axes = self.lengths.axes if self.lengths else {}
        sizes = {name: x.shape[axes[name]] for name, x in feed.items() if x.ndim >= -axes.get(name, -99)}
        file, rates = self._file(tuple(name for name, size in sizes.items() if size > 1))
        if not rates:
            return DeviceCall(file, feed, {})
        first = min(sizes.keys() & rates.keys(), key=lambda name: (rates[name], name))
        units = ceil_div(max(1 << (sizes[first] - 1).bit_length(), _SHORTEST) - sizes[first], rates[first])
        for name in sizes.keys() & rates.keys():
            shape = list((x := feed[name]).shape)
            shape[axes[name]] = units * rates[name]
            feed[name] = np.concatenate([x, np.zeros(shape, x.dtype)], axes[name])
        excess = {name: (axes[name], units * rates[name]) for name in self.outputs if name in rates}
        return DeviceCall(file, feed | {PADDING: np.array(units, np.int32)}, excess)

    @cached_property
    def _session(self) -> Any:
        return open_session(self.path or self._model(self.nodes).SerializeToString())

    def _file(self, padded: tuple[str, ...]) -> tuple[ModelFile, dict[str, int]]:
        if padded not in self._files:
            nodes, rates = self.lengths.masked(self.nodes, padded) if self.lengths else (self.nodes, {})
            padding = [helper.make_tensor_value_info(PADDING, TensorProto.INT32, ())] * bool(rates)
            file = whole_model(self._model(nodes, padding), Path())
            if settings := [name for name, port in file.inputs.items() if port.is_setting]:
                raise Unsupported(f"each value of {settings[0]} would need a plan of its own")
            self._files[padded] = file, rates
        return self._files[padded]

    def _model(self, nodes: Sequence[NodeProto], more_inputs: Iterable[ValueInfoProto] = ()) -> ModelProto:
        declared = {one.name: one for one in inputs_of(self.facts.model)}
        inputs = [declared.get(name) or self.port(name) for name in self.inputs]
        outputs = [ValueInfoProto(name=name) if self.reasons else self.port(name) for name in self.outputs]
        read = dict.fromkeys([*(name for node in nodes for name in reads(node)), *self.outputs])
        weights = [self.facts.weights[name] for name in read if name in self.facts.weights]
        graph = helper.make_graph(nodes, "part", [*inputs, *more_inputs], outputs, weights)
        return with_graph(self.facts.model, graph)

    def port(self, name: str) -> ValueInfoProto:
        """It states no shape, since an inferred one may be wrong."""
        info = helper.make_value_info(name, self.facts.types[name])
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
        return info
