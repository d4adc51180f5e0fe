"""Which of a model's inputs are settings, and which of the values that follow from those are data.

A setting is an input whose values must be known when a plan is made. Whole numbers that follow from it are
worked out then, and so are the few floats that go on to decide a size or a scale. Any other float, such as
the rows of an embedding, is data for the device. Otherwise the whole model would count as a constant.
"""

from collections.abc import Iterable, Mapping, Sequence

from onnx import ModelProto, NodeProto, TensorProto

from tuner.compiler.readers.onnx.operators import OPERATORS, WITH_SETTINGS
from tuner.compiler.readers.onnx.parsing import OF_SHAPES
from tuner.compiler.readers.onnx.shapes import (
    SIZE_ARITHMETIC,
    Inference,
    KnownTensors,
    TensorFacts,
    tensor_of,
)

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)


def settings_among(inputs: Mapping[str, str], nodes: Sequence[NodeProto]) -> set[str]:
    """Takes each input's type. One is a setting if an operator takes it as one.

    An input that is no float is also one if its values alone lead to a setting, or to an operator that we
    have only for constants.
    """
    of_values = [one for one in nodes if one.op_type not in OF_SHAPES]
    floats = {name for name, element in inputs.items() if "float" in element}
    direct = {name for one in of_values if one.op_type in WITH_SETTINGS for name in one.input[1:]}
    data, needed = floats - direct, set(direct)
    for one in of_values:
        if data.intersection(one.input):
            data.update(filter(None, one.output))
    for one in (one for one in reversed(of_values) if not data.intersection(one.input)):
        if one.op_type not in OPERATORS or needed.intersection(filter(None, one.output)):
            needed.update(one.input)
    return needed & inputs.keys() - data


def data_if_float(nodes: Sequence[NodeProto], settings: Iterable[str]) -> set[str]:
    """Returns the tensors that follow from the values of the settings, and decide no size."""
    following, deciding = set(settings), set[str]()
    of_values = [one for one in nodes if one.op_type not in OF_SHAPES]
    for one in of_values:
        if following.intersection(one.input):
            following.update(filter(None, one.output))
    for one in reversed(of_values):
        if one.op_type in SIZE_ARITHMETIC and deciding.intersection(filter(None, one.output)):
            deciding.update(one.input)
        elif one.op_type in WITH_SETTINGS:
            deciding.update(one.input[1:])
    return following - deciding


def floats_among(names: set[str], model: ModelProto, opset: int) -> set[str]:
    """Returns those that ONNX can tell are floats before any input is given."""
    if not names:
        return set()
    scope: KnownTensors = {
        info.name: TensorFacts(tensor_of(info.type).elem_type) for info in model.graph.input
    }
    next(Inference(opset, trust_stored=False).walk(model.graph, scope))
    return {name for name in names if scope[name].elem_type in _FLOATS}
