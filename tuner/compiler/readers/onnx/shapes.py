"""The shape of every tensor in an ONNX graph, once its inputs are fixed.

ONNX's whole-model inference gives up where a size is computed in the graph, as exporters do for Resize, Pad
and Reshape. So we infer node by node with ONNX's own rules, and work out those few small values on the way.
"""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper, shape_inference

from tuner.compiler.readers.input_sizes import MAX_VALUE_ELEMENTS, Lost, OpenShape, agrees
from tuner.compiler.readers.onnx.parsing import OF_SHAPES, describe_operator, in_order, standard, subgraphs
from tuner.compiler.readers.onnx.reference import evaluate
from tuner.errors import InputError

SIZE_ARITHMETIC = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Floor", "Ceil", "Round", "Sqrt", "Reciprocal"),
    *("Min", "Max", "Clip", "ReduceProd", "ReduceMax", "ReduceMin", "Cast", "CastLike", "Identity"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Not", "And", "Or", "Where"),
    *("Constant", "ConstantOfShape", "Range", "Expand", "Concat", "Split", "Gather", "Slice"),
    *("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Pow", "ReduceSum", "CumSum", *OF_SHAPES),
}
# ONNX Runtime writes these in the standard domain, whatever the model's operator set.
_LAYER_NORMS = ("LayerNormalization", "SimplifiedLayerNormalization")
# Normalisations that first add two inputs, and which of their outputs is that sum.
_SKIP_SUMS = {"SkipLayerNormalization": 3, "SkipSimplifiedLayerNormalization": 3, "SkipGroupNorm": 1}
# ONNX Runtime's operators: a standard one with the same output shape, and the inputs that it takes.
_STAND_INS = {
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), ("Add", slice(0, 4, 3))),
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"), ("Identity", slice(1))),
    **dict.fromkeys(("Gelu", "FastGelu", "QuickGelu", "BiasGelu"), ("Identity", slice(1))),
    **dict.fromkeys(("BiasAdd", "BiasDropout", "BiasSoftmax", "GroupNorm"), ("Identity", slice(1))),
    **dict.fromkeys((*_LAYER_NORMS, *_SKIP_SUMS), ("Identity", slice(1))),
    **dict.fromkeys(("FusedMatMul", "DynamicQuantizeMatMul"), ("MatMul", slice(2))),
    "FusedGemm": ("Gemm", slice(2)),
    "QLinearAveragePool": ("AveragePool", slice(1)),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", slice(1)),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "FusedConv": ("Conv", slice(2)),
}


@dataclass(frozen=True)
class TensorFacts:
    elem_type: int = TensorProto.UNDEFINED
    shape: OpenShape | None = None
    value: TensorProto | None = None
    constant: bool = False  # the same whatever the model's input
    lost: Lost | None = None
    other_type: onnx.TypeProto | None = None  # of a sequence, map or optional

    @property
    def sized(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def declared(self) -> OpenShape | None:
        """Returns the shape of an input or an output, in which exporters also write an open size as 0."""
        return self.shape and tuple(size or None for size in self.shape)

    @property
    def type_proto(self) -> onnx.TypeProto:
        return self.other_type or helper.make_tensor_type_proto(self.elem_type, self.shape)


KnownTensors = MutableMapping[str, TensorFacts]


def tensor_of(type_proto: onnx.TypeProto) -> TensorFacts:
    if type_proto.WhichOneof("value") not in ("tensor_type", None):
        return TensorFacts(other_type=type_proto)
    kind = type_proto.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in kind.shape.dim
    )
    return TensorFacts(kind.elem_type, shape if kind.HasField("shape") else None)


@dataclass(frozen=True)
class Inference:
    opset: int
    trust_stored: bool  # false when --input overrides a fixed size, which makes the stored shapes stale

    def walk(self, graph: GraphProto, scope: KnownTensors) -> Iterator[tuple[GraphProto, KnownTensors]]:
        """Fills `scope`, which has the graph's inputs. Yields the graph and each subgraph that can run."""
        for weights in graph.initializer:
            small = math.prod(weights.dims) <= MAX_VALUE_ELEMENTS and not weights.external_data
            scope[weights.name] = TensorFacts(
                weights.data_type, tuple(weights.dims), weights if small else None, True
            )
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = TensorFacts(
                sparse.values.data_type, tuple(sparse.dims), constant=True
            )
        stored = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        inner: list[tuple[GraphProto, KnownTensors]] = []
        for node in in_order(graph.node):
            if missing := [name for name in node.input if name and name not in scope]:
                raise InputError(
                    f"node {node.name or node.op_type} reads {missing[0]!r}, which nothing defines"
                )
            inputs = [scope[name] for name in node.input if name]
            bodies = subgraphs(node)
            outputs = self._control_flow(node, scope, inner) if bodies else self._infer(node, scope)
            lost = next((tensor.lost for tensor in inputs if tensor.lost), None)
            constant = not bodies and all(tensor.constant for tensor in inputs)
            for name in node.output:
                tensor = outputs.get(name, TensorFacts())
                if not tensor.sized and name in stored and self.trust_stored:
                    tensor = _merged(tensor, tensor_of(stored[name]))
                cause = None if tensor.sized else lost or tensor.lost or Lost(describe_operator(node))
                scope[name] = replace(tensor, constant=constant, lost=cause)
        yield graph, scope
        yield from inner

    def _control_flow(
        self, node: NodeProto, scope: KnownTensors, inner: list[tuple[GraphProto, KnownTensors]]
    ) -> dict[str, TensorFacts]:
        bodies = subgraphs(node)
        condition = (
            scope.get(node.input[0], TensorFacts()).value if node.op_type == "If" and node.input else None
        )
        if condition is not None:
            taken = "then_branch" if numpy_helper.to_array(condition).all() else "else_branch"
            bodies = [item.g for item in node.attribute if item.name == taken]
        results = []
        for body in bodies:
            local: KnownTensors = ChainMap({info.name: tensor_of(info.type) for info in body.input}, scope)
            for info, tensor in zip(body.input, _body_inputs(node, scope), strict=False):
                if tensor.shape is not None:
                    local[info.name] = TensorFacts(tensor.elem_type, tensor.shape)
            inner += self.walk(body, local)
            results.append([local.get(info.name, TensorFacts()) for info in body.output])
        if node.op_type == "If":
            either = zip(node.output, *results, strict=False)
            return {name: options[0] if len(options) == 1 else _common(options) for name, *options in either}
        if node.op_type == "Loop" and results:  # a carried value has a known shape if the body keeps it
            carried = zip(node.output, node.input[2:], results[0][1:], strict=False)
            return {name: _common([scope.get(first, TensorFacts()), last]) for name, first, last in carried}
        return self._infer(node, scope)

    def _infer(self, node: NodeProto, scope: KnownTensors) -> dict[str, TensorFacts]:
        contributed = node.domain == "com.microsoft" or (standard(node) and node.op_type in _LAYER_NORMS)
        if contributed and node.op_type in _STAND_INS:
            return self._stand_in(node, scope)
        if not standard(node) and node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            return {}
        if any(min(item.ints, default=1) < 1 for item in node.attribute if item.name == "strides"):
            raise InputError(f"node {node.name or node.op_type} has a stride under 1")
        inputs = {name: scope[name] for name in node.input if name}
        values = {name: tensor.value for name, tensor in inputs.items() if tensor.value is not None}
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opset)
            types = {name: tensor.type_proto for name, tensor in inputs.items()}
            inferred = shape_inference.infer_node_outputs(schema, node, types, values)
            outputs = {name: tensor_of(type_proto) for name, type_proto in inferred.items()}
            if node.op_type == "Reshape" and not _same_size(inputs[node.input[0]], outputs[node.output[0]]):
                raise shape_inference.InferenceError("the number of elements changes")
            if node.op_type in SIZE_ARITHMETIC and outputs and all(map(_small, outputs.values())):
                return outputs | self._evaluate(node, inputs)
        except shape_inference.InferenceError:
            refused = tuple(tensor.shape or () for tensor in inputs.values())
            return dict.fromkeys(node.output, TensorFacts(lost=Lost(node.op_type, refused)))
        except Exception:  # ONNX raises many kinds; an unknown output matters only if a convolution reads it
            return {}
        return outputs

    def _stand_in(self, node: NodeProto, scope: KnownTensors) -> dict[str, TensorFacts]:
        op_type, taken = _STAND_INS[node.op_type]
        names = node.input[taken]
        flags = {item.name for item in node.attribute if item.i}
        if not all(names) or flags & {"transBatchA", "transBatchB"}:
            return {}
        if "channels_last" in flags and op_type != "Identity":
            return {}
        shapes = [scope[name].shape for name in names]
        if op_type == "MatMul":
            for index, shape in enumerate(shapes):
                if shape and "trans" + "AB"[index] in flags:
                    shapes[index] = (*shape[:-2], *reversed(shape[-2:]))
        operands = {str(index): TensorFacts(TensorProto.FLOAT, shape) for index, shape in enumerate(shapes)}
        twin = helper.make_node(op_type, list(operands), ["result"])
        known = onnx.defs.get_schema(twin.op_type).attributes
        twin.attribute.extend(item for item in node.attribute if item.name in known)
        result = TensorFacts(
            scope[names[0]].elem_type, self._infer(twin, operands).get("result", TensorFacts()).shape
        )
        same_shape = (0, _SKIP_SUMS.get(node.op_type))
        return {name: result for index, name in enumerate(node.output) if index in same_shape}

    def _evaluate(self, node: NodeProto, inputs: Mapping[str, TensorFacts]) -> dict[str, TensorFacts]:
        feeds = {}
        for name, tensor in inputs.items():
            if node.op_type in OF_SHAPES and tensor.sized:
                feeds[name] = np.broadcast_to(0, [size or 0 for size in tensor.shape or ()])
            elif tensor.value is not None:
                feeds[name] = numpy_helper.to_array(tensor.value)
            else:
                return {}
        if any(item.t.external_data for item in node.attribute):  # other files are never opened
            return {}
        with np.errstate(all="raise"):
            results = evaluate(node, self.opset, feeds)
        values = {name: numpy_helper.from_array(result) for name, result in results.items()}
        return {
            name: TensorFacts(value.data_type, tuple(value.dims), value) for name, value in values.items()
        }


def _body_inputs(node: NodeProto, scope: KnownTensors) -> list[TensorFacts]:
    """A Loop's body takes the node's inputs; a Scan's takes one slice of each scanned input."""
    tensors = [scope.get(name, TensorFacts()) for name in node.input]
    if node.op_type == "Scan":
        attributes = {item.name: item for item in node.attribute}
        scanned = attributes["num_scan_inputs"].i if "num_scan_inputs" in attributes else 0
        axes = attributes["scan_input_axes"].ints if "scan_input_axes" in attributes else [0] * len(tensors)
        for index, axis in zip(range(max(len(tensors) - scanned, 0), len(tensors)), axes, strict=False):
            if shape := tensors[index].shape:
                kept = tuple(size for at, size in enumerate(shape) if at != axis % len(shape))
                tensors[index] = TensorFacts(tensors[index].elem_type, kept)
    return tensors


def _small(tensor: TensorFacts) -> bool:
    return tensor.sized and math.prod(size or 1 for size in tensor.shape or ()) <= MAX_VALUE_ELEMENTS


def _same_size(a: TensorFacts, b: TensorFacts) -> bool:
    counts = {math.prod(size or 0 for size in tensor.shape or ()) for tensor in (a, b) if tensor.sized}
    return len(counts) < 2


def _merged(inferred: TensorFacts, stored: TensorFacts) -> TensorFacts:
    shape = inferred.shape or stored.shape
    if inferred.shape and stored.shape and agrees(inferred.shape, stored.shape):
        shape = tuple(a or b for a, b in zip(inferred.shape, stored.shape, strict=True))
    return replace(inferred, elem_type=inferred.elem_type or stored.elem_type, shape=shape)


def _common(options: Sequence[TensorFacts]) -> TensorFacts:
    """Returns what is known of a tensor that may be any of `options`."""
    shapes = [tensor.shape for tensor in options if tensor.shape is not None]
    if len(shapes) < len(options) or len(set(map(len, shapes))) != 1:
        return TensorFacts(options[0].elem_type if options else TensorProto.UNDEFINED)
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
    return TensorFacts(options[0].elem_type, shape)
