"""Which of a model's inputs are settings, and which of the values that follow from those are data.

A setting is an input whose values must be known when a plan is made. Whole numbers that follow from it are
worked out then, and so are the few floats that go on to decide a size or a scale. Any other float, such as
the rows of an embedding, is data for the device. Otherwise the whole model would count as a constant.
"""

from collections.abc import Iterable, Mapping, Sequence

from onnx import ModelProto, NodeProto, TensorProto, helper

from tuner.compiler.readers.onnx.operators import OPERATORS, settings_of
from tuner.compiler.readers.onnx.parsing import operator_name, values_read
from tuner.compiler.readers.onnx.shapes import (
    SIZE_ARITHMETIC,
    Inference,
    KnownTensors,
    TensorFacts,
    tensor_of,
)
from tuner.kernels.core.plan import ITEM_BYTES
from tuner.kernels.steps.operations import WHOLE_TYPES

# ONNX lets these take whole numbers, whose exact results a device's floats cannot give.
_THROUGH_FLOATS = ("Erf", "Shrink", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp")


def elements_in(model: ModelProto, opset: int) -> dict[str, str]:
    """Returns the type of each tensor for which ONNX can tell it before any input is given."""
    scope: KnownTensors = {
        info.name: TensorFacts(tensor_of(info.type).elem_type) for info in model.graph.input
    }
    next(Inference(opset, trust_stored=False).walk(model.graph, scope))
    known = {name: one.elem_type for name, one in scope.items() if one.elem_type != TensorProto.UNDEFINED}
    return {name: helper.tensor_dtype_to_np_dtype(number).name for name, number in known.items()}


def settings_among(
    inputs: Mapping[str, str], nodes: Sequence[NodeProto], elements: Mapping[str, str]
) -> set[str]:
    """Takes each input's type. One is a setting if an operator takes it as one.

    An input that is no float is also one if its values alone lead to a setting, or to a node that we have
    only for constants.
    """
    floats = {name for name, element in inputs.items() if "float" in element}
    direct = {name for one in nodes for name in settings_of(one)}
    data, needed = _following(nodes, floats - direct), set(direct)
    for one in (one for one in reversed(nodes) if not data.intersection(values_read(one))):
        if _only_for_constants(one, elements) or needed.intersection(filter(None, one.output)):
            needed.update(values_read(one))
    return needed & inputs.keys() - data


def _only_for_constants(node: NodeProto, elements: Mapping[str, str]) -> bool:
    if operator_name(node) not in OPERATORS:
        return True
    read = [elements.get(name, "") for name in node.input] or [""]
    if node.op_type in _THROUGH_FLOATS or (node.op_type == "Pow" and "float" in read[-1]):
        return read[0] in WHOLE_TYPES
    return any(elements[name] not in ITEM_BYTES for name in node.output if name in elements)


def data_if_float(nodes: Sequence[NodeProto], settings: Iterable[str]) -> set[str]:
    """Returns the tensors that follow from the values of the settings, and decide no size."""
    deciding = set[str]()
    for one in reversed(nodes):
        if one.op_type in SIZE_ARITHMETIC and deciding.intersection(filter(None, one.output)):
            deciding.update(values_read(one))
        deciding.update(settings_of(one))
    return _following(nodes, settings) - deciding


def _following(nodes: Sequence[NodeProto], names: Iterable[str]) -> set[str]:
    found = set(names)
    for one in nodes:
        if found.intersection(values_read(one)):
            found.update(filter(None, one.output))
    return found
