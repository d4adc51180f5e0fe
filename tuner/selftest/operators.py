"""Every operator of a whole model, each as a small model that NumPy computes too."""

import math
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np

from tuner.compiler.choosing import ModelProblems, untuned_choice
from tuner.compiler.graph import formulas, images
from tuner.compiler.graph.builder import Graph, Value, as_view, sliced
from tuner.compiler.graph.convolutions import convolve, convolve_transposed
from tuner.compiler.graph.products import matrix_product, swapped
from tuner.compiler.graph.quantised import Multiplication, dequantise, multiply, quantise
from tuner.compiler.graph.window import Window
from tuner.compiler.interpreter import interpret
from tuner.compiler.lowering import lowered_as
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import plan_model
from tuner.device.children.child import OpenCLChild
from tuner.device.listing import Device
from tuner.device.measure.measurer import START_DEADLINE
from tuner.errors import DeviceError, Fault, Status
from tuner.kernels.core.layer import FLOAT_DTYPES
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.steps.model_plan import ModelPlan
from tuner.kernels.steps.operations import OPERATIONS, WHOLE_TYPES
from tuner.kernels.steps.view import View
from tuner.model.errors import relative_error
from tuner.process.child import Service
from tuner.selftest.results import Check
from tuner.table.table import Table

_SIZE, _CHANNELS = 10, 16
_PADS = [(0, 0), (0, 0), (1, 2), (2, 1)]
_SAME, _HALVING = (Window([stride] * 2, [1, 1], [(1, 1)] * 2) for stride in (1, 2))
_PLACES = (np.arange(17) + 0.5) * _SIZE / 17 - 0.5
_RUNS = 16


def _weights(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))


def _elementwise(operation: str, graph: Graph, x: View) -> Value:
    """Further operands are broadcast. An operation that takes no floats gets small whole numbers."""
    one, others = OPERATIONS[operation], _weights(_CHANNELS, 1, 1)
    if one.positive or operation == "acosh":
        x = graph.apply("add", graph.apply("mul", x, 0.4), 0.5 if one.positive else 2.0)
    if not one.c or one.result in WHOLE_TYPES:
        x, others = (
            graph.apply("floor", graph.apply("mul", x, 9.0)),
            np.arange(_CHANNELS, dtype="i4")[:, None, None] % 12,
        )
        x = x if one.c else graph.cast(x, "int32")
    if operation in ("where", "not", "and", "or"):
        x, others = graph.apply("less", x, 0.0), others if operation == "where" else others > 0
    return graph.apply(operation, x, *[others, others[::-1]][: one.operands - 1])


def _attention(graph: Graph, x: View) -> Value:
    """Its heads are the image's rows, and it has a bias."""
    rows = x.transpose((0, 2, 3, 1))
    scores = graph.apply("add", matrix_product(graph, rows, swapped(rows)), _weights(_SIZE, _SIZE))
    return matrix_product(graph, formulas.softmax(graph, scores, [-1]), rows)


def _large_product(graph: Graph, x: View) -> Value:
    rows = as_view(graph.reshape(x.transpose((0, 2, 3, 1)), (2, -1, _CHANNELS)))
    return matrix_product(graph, rows, swapped(rows))


def _embedding(graph: Graph, x: View) -> Value:
    indices = graph.cast(graph.apply("floor", graph.apply("mul", x, 8.0)), "int32")
    return graph.take(as_view(_weights(16, 8)), 0, indices)


def _resize(taps: images.Taps, graph: Graph, x: View) -> Value:
    return images.resize(graph, x, {2: taps, 3: taps})


def _pointwise(graph: Graph, x: Value, channels: int) -> View:
    return convolve(graph, x, _weights(channels, x.shape[1], 1, 1), Window([1, 1], [1, 1], [(0, 0)] * 2))


def _residual(graph: Graph, x: View) -> Value:
    y = convolve(graph, x, _weights(_CHANNELS, _CHANNELS, 3, 3), _SAME)
    return formulas.hard_swish(graph, graph.apply("add", y, x))


def _separable(graph: Graph, x: View) -> Value:
    y = convolve(graph, x, _weights(_CHANNELS, 1, 3, 3), _HALVING, _CHANNELS)
    return _pointwise(graph, formulas.clip(graph, y, 0.0, 6.0), 24)


def _squeeze_and_excite(graph: Graph, x: View) -> Value:
    squeezed = graph.apply("max", _pointwise(graph, formulas.mean(graph, x, [2, 3], keep=True), 8), 0.0)
    return graph.apply("mul", x, graph.apply("sigmoid", _pointwise(graph, squeezed, _CHANNELS)))


def _in_8_bits(graph: Graph, x: View, *, input_too: bool) -> Value:
    """Its scales are powers of two, so that no value is rounded in two ways."""
    whole, zero = np.round(_weights(_CHANNELS, _CHANNELS, 3, 3) * 256).astype(np.int8), np.array(0, np.int8)
    weights = dequantise(graph, whole, np.array(2**-8), zero)

    def rounded(y: Value) -> Value:
        scaling = np.array(2**-6), np.array(-5, np.int8)
        return dequantise(graph, quantise(graph, y, *scaling), *scaling) if input_too else y

    how = Multiplication(partial(convolve, graph, window=_SAME), 0, 2)
    return rounded(multiply(graph, how, rounded(x), weights))


# The readers of ONNX and TFLite build every operator from these.
OPERATORS: dict[str, Callable[[Graph, View], Value]] = {
    **{operation: partial(_elementwise, operation) for operation in OPERATIONS},
    "gelu": partial(formulas.gelu, approximate=True),
    "softmax": lambda graph, x: formulas.softmax(graph, x, [1]),
    "layer normalisation": lambda graph, x: formulas.normalise(graph, x, [1], 1e-5).y,
    "instance normalisation": lambda graph, x: formulas.normalise(graph, x, [2, 3], 1e-5).y,
    "attention": _attention,
    "embedding": _embedding,
    "large product of two tensors": _large_product,
    "mean": lambda graph, x: formulas.mean(graph, x, [2, 3], keep=True),
    "max pool": lambda graph, x: images.max_pool(graph, x, (3, 3), _HALVING),
    "average pool": lambda graph, x: images.average_pool(graph, x, (3, 3), _HALVING, [(0, 0)] * 2),
    "nearest resize": partial(_resize, images.nearest(np.floor(_PLACES), _SIZE)),
    "linear resize": partial(_resize, images.interpolated(_PLACES, _SIZE)),
    "cubic resize": partial(_resize, images.interpolated(_PLACES, _SIZE, cubic=-0.75)),
    "depth to space": lambda graph, x: images.depth_to_space(graph, x, 2, channels_first=True),
    "concatenate": lambda graph, x: graph.concatenate([x, graph.apply("mul", x, x)], 1),
    "slice": lambda _, x: sliced(x, [slice(None), slice(3, 12), slice(None, None, -2)]),
    "transpose": lambda graph, x: graph.reshape(x.transpose((0, 2, 1, 3)), (_SIZE, -1)),
    "pad": lambda graph, x: graph.pad(x, _PADS, 0.5),
    "reflecting pad": lambda graph, x: formulas.pad_with_itself(graph, x, _PADS, "reflect"),
    "product with weights": lambda graph, x: matrix_product(graph, x, _weights(_SIZE, 12)),
    "product of two tensors": lambda graph, x: matrix_product(graph, x, x),
    "transposed convolution": lambda g, x: convolve_transposed(g, x, _weights(_CHANNELS, 8, 4, 4), _HALVING),
    "convolution with a residual": _residual,
    "depthwise and 1x1 convolutions": _separable,
    "squeeze and excite": _squeeze_and_excite,
    "8-bit convolution": partial(_in_8_bits, input_too=True),
    "convolution with 8-bit weights": partial(_in_8_bits, input_too=False),
}


def operator_graph(name: str, dtype: str) -> Graph:
    """Its input and output are NHWC and of the model's own type, as the tensors inside a model are."""
    graph = Graph(dtype)
    graph.input("x", (1, _SIZE, _SIZE, _CHANNELS), ELEMENTS[dtype])
    y = OPERATORS[name](graph, graph.inputs["x"].transpose((0, 3, 1, 2)))
    graph.output("y", y.transpose((0, 2, 3, 1)) if y.ndim == 4 else y, ELEMENTS[dtype])
    return graph


def operator_plan(graph: Graph, target: Target) -> ModelPlan:
    """Steps are paired wherever a sweep could pair them, so that those kernels are tried too."""
    model = ModelProblems(final_steps(graph, target), target)
    return plan_model(graph, lowered_as(model, target, partial(untuned_choice, table=Table(target))), target)


class OperatorRunner(Service):
    """Lives in a child process, since a driver's compiler can crash."""

    def check(self, device: Device, name: str, dtype: str) -> Outcome:
        from tuner.device.opencl.loaded_model import LoadedModel
        from tuner.device.opencl.platforms import handle_of
        from tuner.device.opencl.shared import shared_executor

        executor, graph = shared_executor(handle_of(device), None), operator_graph(name, dtype)
        feed = {"x": np.random.default_rng(0).uniform(-1, 1, graph.inputs["x"].shape).astype(ELEMENTS[dtype])}
        (expected,) = interpret(graph, graph.steps, feed)
        loaded = LoadedModel(executor, operator_plan(graph, executor.target))
        error = relative_error(loaded.run(feed, ["y"])[0], expected)
        if not error <= Limits().error_limit(dtype):
            return Outcome(status=Status.WRONG, error=error)
        least_s = min(timeit.repeat(partial(loaded.launch_and_wait, _RUNS), number=1, repeat=5))
        return Outcome(status=Status.OK, error=error, time_us=least_s * 1e6 / _RUNS)


def check_operators(device: Device, names: Sequence[str] = tuple(OPERATORS)) -> Iterator[Check]:
    """The device must be in this machine."""
    with ExitStack() as stack:
        child = None
        for name, dtype in ((name, dtype) for name in names for dtype in FLOAT_DTYPES):
            child = child or stack.enter_context(OpenCLChild[OperatorRunner](f"{__name__}:OperatorRunner"))
            try:
                outcome = child.call(START_DEADLINE, OperatorRunner.check, device, name, dtype)
            except (Fault, DeviceError) as failure:
                status = failure.status if isinstance(failure, Fault) else Status.LAUNCH_REFUSED
                outcome, child = Outcome(status=status, message=str(failure)), None
                stack.close()
            yield Check("operator", name, dtype, outcome, Limits().error_limit(dtype))
