import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests.answers import convolve
from tests.sweep.sabotage import edited, sabotage
from tuner import Choice, Convolution, InputError, Layer, NotApplicable, Table
from tuner.device.listing import strongest_first
from tuner.device.opencl.platforms import devices
from tuner.kernels.core.operands import Operands
from tuner.kernels.methods.plans import code_hash
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.reference.random_operands import RandomOperands

pytestmark = pytest.mark.slow

LAYER = Layer(7, 8, 4, 8, 3, batch=2, padding=(1, 0, 2, 0), bias=True, activation="prelu")


def case(executor, layer, **options):
    problem = RandomOperands(layer, 3)
    x = np.concatenate(list(problem.input_pieces())).reshape(layer.input_shape)
    values = problem.operands
    scales = vars(values.quantisation) if layer.quantised else {}
    conv = Convolution(
        layer, values.weights, values.bias, slope=values.slopes, queue=executor.queue, **scales, **options
    )
    return conv, x, convolve(layer, values, x)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("f32", 1e-5), ("f16", 1e-2), ("qasymm8", 0), ("qasymm8_signed", 0)]
)
def test_numpy_in_and_out(executor, dtype, tolerance):
    conv, x, wanted = case(executor, replace(LAYER, dtype=dtype))
    y = conv(np.asfortranarray(x))
    assert y.dtype == x.dtype
    np.testing.assert_allclose(y, wanted, atol=tolerance, rtol=0)


def test_quantised_values_worked_out_on_paper(executor):
    """Symmetric int8 weights with a scale for each channel, as ACL allows beside uint8 data."""
    layer = Layer(1, 3, 1, 2, 1, dtype="qasymm8", bias=True, activation="relu6")
    scales = {"input_scale": 0.5, "weight_scale": [0.125, 2.0], "output_scale": 0.25}
    conv = Convolution(
        layer,
        np.int8([3, -1]).reshape(2, 1, 1, 1),
        np.int32([1, 2]),
        **scales,
        input_zero_point=10,
        output_zero_point=100,
        queue=executor.queue,
    )
    assert conv(np.uint8([10, 13, 0]).reshape(1, 1, 3, 1)).ravel().tolist() == [101, 108, 103, 100, 100, 124]


@pytest.mark.parametrize(
    ("method", "layout"), [(m, layout) for m in METHOD_NAMES for layout in ("nhwc", "nchw")]
)
def test_rows_with_gaps_are_read_and_written_in_place(executor, method, layout):
    conv, x, wanted = case(executor, replace(LAYER, layout=layout), method=method)
    rows_in, rows_out = (
        a.reshape(-1, a.shape[3] * (a.shape[2] if layout == "nhwc" else 1)) for a in (x, wanted)
    )
    spaced_x = np.pad(rows_in, [(0, 0), (0, 3)], constant_values=np.nan)
    spaced_y = np.full((len(rows_out), rows_out.shape[1] + 6), 77, np.float32)
    flags = cl.mem_flags.COPY_HOST_PTR
    x_buffer, y_buffer = (cl.Buffer(executor.context, flags, hostbuf=a) for a in (spaced_x, spaced_y))
    gate = cl.UserEvent(executor.context)
    event = conv.enqueue(
        x_buffer, y_buffer, [gate], input_pitch=spaced_x.strides[0], output_pitch=spaced_y.strides[0]
    )
    waiting = event.command_execution_status != cl.command_execution_status.COMPLETE
    gate.set_status(cl.command_execution_status.COMPLETE)
    cl.enqueue_copy(conv.queue, spaced_y, y_buffer, wait_for=[event])
    assert waiting
    np.testing.assert_allclose(spaced_y[:, :-6], rows_out, atol=1e-4)
    assert (spaced_y[:, -6:] == 77).all()
    np.testing.assert_allclose(conv(x), wanted, atol=1e-4)


def test_layers_on_one_device_share_a_queue_and_keep_their_own_weights(cpu):
    layer, weights = Layer(2, 2, 1, 1, 1, activation="leaky_relu"), np.full((1, 1, 1, 1), 2, np.float32)
    first = Convolution(layer, weights, device=cpu.target.name)
    weights *= -1
    second = Convolution(layer, weights, device=cpu.target.name)
    assert first.queue is second.queue
    np.testing.assert_allclose(second(first(np.ones(layer.input_shape, np.float32))), -0.04)


def test_wrong_arrays_name_the_expected_and_the_given(executor):
    conv, x, _ = case(executor, LAYER)
    weights, bias = np.zeros(LAYER.weight_shape, np.float32), np.zeros(8, np.float32)
    small, large = (cl.Buffer(executor.context, 0, size) for size in (16, 2**16))
    attempts = {
        r"float32 of shape \(2, 7, 8, 4\), not float64 of shape \(2, 7, 8, 4\)": lambda: conv(
            x.astype(float)
        ),
        r"\(2, 7, 8, 4\), not float32 of shape \(7, 8, 4\)": lambda: conv(x[0]),
        r"weights .* \(8, 4, 3, 3\), not .* \(3, 3, 4, 8\)": lambda: Convolution(LAYER, weights.T, bias),
        r"bias must be float32 of shape \(8,\), not None": lambda: Convolution(LAYER, weights),
        "bias=False": lambda: Convolution(replace(LAYER, bias=False), weights, bias),
        "prelu needs slope": lambda: Convolution(LAYER, weights, bias),
        r"slope must be one finite number or 8": lambda: Convolution(LAYER, weights, bias, slope=[1, 2]),
        "needs input_scale": lambda: Convolution(replace(LAYER, dtype="qasymm8"), weights, bias),
        "buffer of 1792 bytes, not one of 16": lambda: conv.enqueue(small, large),
        "different buffers": lambda: conv.enqueue(large, large),
        "less than a row": lambda: conv.enqueue(large, small, input_pitch=8),
        "multiple of 4": lambda: conv.enqueue(large, small, input_pitch=131),
    }
    for message, attempt in attempts.items():
        with pytest.raises(InputError, match=message):
            attempt()


def test_a_method_that_does_not_apply_says_why(executor):
    with pytest.raises(NotApplicable, match="stride"):
        case(executor, replace(LAYER, stride=2), method="fft")


def test_a_choice_that_no_sweep_checked_is_checked_before_it_is_trusted(executor, monkeypatch):
    params = make_space(LAYER, "gemm", executor.target).default
    sabotage(monkeypatch, "gemm", lambda plan, _: edited(plan, "+= a[m][k]", "-= a[m][k]"))
    table = Table(
        executor.target, measured={LAYER: [Choice(method="gemm", params=params)]}, code_hash=code_hash()
    )
    with pytest.warns(UserWarning, match="gemm has an error of"):
        conv, x, wanted = case(executor, LAYER, table=table)
    assert conv.choice.method != "gemm"
    np.testing.assert_allclose(conv(x), wanted, atol=1e-4)


def test_another_devices_table_gives_a_correct_result_and_says_what_it_is(executor):
    other = replace(executor.target, name="NVIDIA", kind="gpu", compute_units=132)
    choice = Choice(method="winograd", params=make_space(LAYER, "winograd", other).default, time_us=1.0)
    conv, x, wanted = case(executor, LAYER, table=Table(other, measured={LAYER: [choice]}))
    assert (conv.choice.method, conv.choice.source, conv.choice.stale) == ("winograd", "predicted", True)
    np.testing.assert_allclose(conv(x), wanted, atol=1e-4)


def test_nan_in_the_input_reaches_only_its_own_outputs(executor):
    layer = Layer(5, 5, 3, 3, 3, activation="relu")
    x, weights = np.ones(layer.input_shape, np.float32), np.ones(layer.weight_shape, np.float32)
    x[0, 0, 0, 2] = np.nan
    for method in ("direct", "implicit-gemm"):
        y = Convolution(layer, weights, method=method, queue=executor.queue)(x)
        np.testing.assert_array_equal(y, convolve(layer, Operands(weights), x))


def test_threads_share_convolutions_and_their_queue(executor):
    cases = [case(executor, LAYER, method=method) for method in ("winograd", "gemm")]

    def wrong_results(thread):
        wrong = 0
        for turn in range(60):
            conv, x, _ = cases[turn // 3 % 2]
            x, y = x * (thread + 1), np.empty(LAYER.output_shape, np.float32)
            buffers = [cl.Buffer(executor.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=a) for a in (x, y)]
            if turn % 3:
                (conv.launch if turn % 3 == 1 else conv.enqueue)(*buffers)
                cl.enqueue_copy(conv.queue, y, buffers[1])
            else:
                y = conv(x)
            wrong += not np.allclose(y, wanted[thread], atol=1e-3)
        return wrong

    operands = RandomOperands(LAYER, 3).operands
    wanted = [convolve(LAYER, operands, cases[0][1] * (thread + 1)) for thread in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(wrong_results, range(4))) == [0] * 4


PRELUDE = """
import os, signal, sys, numpy as np, pyopencl as cl
from tuner import Convolution, DeviceError, Layer
layer, one = Layer(1, 1, 1, 1, 1), np.ones((1, 1, 1, 1), np.float32)

def forked(attempt):
    if not os.fork():
        signal.alarm(60)
        try:
            print(attempt().item(), flush=True)
        except DeviceError as error:
            print("refused" if "forked" in str(error) else error, flush=True)
        os._exit(0)
    os.wait()
"""


def printed(script):
    return subprocess.check_output([sys.executable, "-c", PRELUDE + script], text=True, timeout=200).split()


def test_threads_that_start_together_get_one_queue():
    script = """
from concurrent.futures import ThreadPoolExecutor
made = list(ThreadPoolExecutor(4).map(lambda n: Convolution(layer, n * one, device="cpu"), range(4)))
print(len({conv.queue for conv in made}), *(conv(one).item() for conv in made))
"""
    assert printed(script) == ["1", "0.0", "1.0", "2.0", "3.0"]


def test_a_fork_works_before_opencl_starts_and_is_refused_after():
    script = """
forked(lambda: Convolution(layer, one, device="cpu")(one))
conv = Convolution(layer, one, device="cpu")
x, y = (cl.Buffer(conv.queue.context, 0, 4) for _ in "xy")
for attempt in (conv, lambda _: conv.launch(x, y), lambda _: conv.enqueue(x, y)):
    forked(lambda: attempt(one))
forked(lambda: Convolution(layer, one))
forked(lambda: Convolution(layer, one, queue=conv.queue))
print(conv(one).item())
"""
    assert printed(script) == ["1.0", *["refused"] * 5, "1.0"]


def test_a_fork_is_refused_after_the_programs_own_use_of_pocl():
    pocl = [one for one in devices() if "portable" in one.target.platform.lower()]
    if not pocl:
        pytest.skip("PoCL is not installed")
    script = """
device = next(p for p in cl.get_platforms() if "Portable" in p.name).get_devices()[0]
context = cl.Context([device])
queue = cl.CommandQueue(context)
forked(lambda: Convolution(layer, one, queue=queue)(one))
"""
    assert printed(script) == ["refused"]


def test_a_device_by_its_number(cpu):
    layer, one = Layer(1, 1, 1, 1, 1), np.ones((1, 1, 1, 1), np.float32)
    listed = strongest_first(devices())
    assert Convolution(layer, one, device=listed.index(cpu)).queue.device == devices()[cpu]
    for number in (-1, *range(len(listed), 10)):  # though a device's name may hold the digit
        with pytest.raises(InputError, match=f"no device matches {number}"):
            Convolution(layer, one, device=number)


@pytest.mark.parametrize("element", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("weight_element", "weight_points"),
    [("int8", [0] * 4), ("int8", -7), ("uint8", [131] * 4), ("uint8", [100, 128, 150, 101])],
)
def test_values_as_onnx_stores_them_are_within_one_of_its_result(
    executor, element, weight_element, weight_points
):
    layer = Layer(5, 5, 3, 4, 3, padding="same", layout="nchw", dtype=np.dtype(element))
    rng, points = np.random.default_rng(0), np.array(weight_points, weight_element)
    centred = rng.integers(-100, 100, layer.weight_shape)
    values = {
        "x": rng.integers(0, 256, layer.input_shape).astype(element),
        "input_scale": np.array(0.1, np.float32),
        "input_zero_point": np.array(117, element),
        "weights": (centred + points.reshape(-1, 1, 1, 1)).astype(weight_element),
        "weight_scale": np.array(0.0013, np.float32),
        "weight_zero_point": points,
        "output_scale": np.array([0.2], np.float32),
        "output_zero_point": np.array([60], element),
    }
    node = helper.make_node("QLinearConv", list(values), ["y"], pads=[1] * 4)
    (wanted,) = ReferenceEvaluator(node).run(None, values)
    x = values.pop("x")
    y = Convolution(layer, **values, queue=executor.queue)(x)
    np.testing.assert_allclose(y.astype(int), wanted, atol=1, rtol=0)
    assert (y == wanted).mean() > 0.95


def quantised(executor, weights, **given):
    layer = Layer(1, 1, 1, 2, 1, dtype="qasymm8", activation="relu6")
    scales = {"input_scale": 1.0, "weight_scale": 1.0, "output_scale": 0.25}
    return Convolution(layer, np.uint8(weights).reshape(2, 1, 1, 1), **scales, **given, queue=executor.queue)


def test_a_zero_point_in_an_8_bit_type_does_not_wrap_around(executor):
    conv = quantised(executor, [1, 9], output_zero_point=np.uint8(250))
    assert conv(np.ones((1, 1, 1, 1), np.uint8)).ravel().tolist() == [254, 255]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"weight_zero_point": [255, 0]}, "span -255 to 255, more than 8 bits hold"),
        ({"weight_zero_point": [0, 0, 0]}, "one number or 2, not"),
        ({"input_zero_point": [1, 2]}, "one number, not"),
        ({"input_zero_point": np.array(-1, np.int8)}, "from 0 to 255 for uint8, not -1"),
        ({"output_zero_point": 1.5}, "whole number"),
    ],
)
def test_zero_points_that_cannot_be_used_name_the_cause(executor, given, cause):
    with pytest.raises(InputError, match=cause):
        quantised(executor, [0, 255], **given)
