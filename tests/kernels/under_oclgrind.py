"""Run by test_oclgrind.py inside the simulator: buffers have no guard bytes, so any stray access shows."""

import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from tests.compiler.reading import pair_wherever_possible
from tests.kernels.emulation import emulated
from tests.layers import KINDS, error_limit, random_case
from tests.model.graphs import Net, assert_close
from tests.model.transformers import attend, given, graph_of, layer_norm
from tests.own.kernels import reordering
from tuner import Layer, Table
from tuner.compiler.planning import unchecked_plan
from tuner.compiler.readers.formats import open_model
from tuner.device.listing import candidates
from tuner.device.measure.answers import Answers
from tuner.device.opencl.checker import Checker
from tuner.device.opencl.executor import Executor
from tuner.device.opencl.loaded_model import LoadedModel
from tuner.device.opencl.platforms import devices
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space

executor = Executor.open(devices()[candidates(devices(), "oclgrind")[0]])
target = executor.target


def cases(count):
    """Every form of every method in turn, over the types and layouts."""
    rng = random.Random(int(sys.argv[2]))
    for turn in range(count):
        for index, (method, dtype, layout) in enumerate(KINDS):
            forms = {start["form"] for start in make_space(Layer(8, 8, 4, 4, 3), method, target).starts}
            form = sorted(forms)[(turn + index // 2) % len(forms)]
            while True:
                layer, params = random_case(rng, target, method, dtype, layout, form)
                plan = make_plan(layer, method, params, target)
                if plan.operations + sum(buffer.size_bytes for buffer in plan.buffers) < 150_000:
                    yield layer, params, plan
                    break


def run_a_model():
    """With a fused residual, two steps in one launch, and a reduction."""
    net = Net()
    pair_wherever_possible(setattr)
    x = net.conv(net.input(1, 3, 5, 3), 6)
    y = net.add("Softmax", net.conv(net.conv(net.add("Add", x, net.conv(x, 6, 1)), 6, groups=6), 5, 1))
    with tempfile.TemporaryDirectory() as folder:
        graph = open_model(net.save(Path(folder), y)).graph("f32", {"x": (1, 3, 5, 3)}, {})
    plan = unchecked_plan(graph, Table(target))
    assert_close(LoadedModel(executor, plan).run(net.feed, [y])[0], net.values[y], 1e-5)
    print(*{launch.kernel for launch in plan.plan.run})


def around_a_users_kernel():
    layer, params = Layer(4, 3, 3, 5, 3, dtype="f16", activation="prelu"), {"LX": 1, "LY": 1}
    return layer, params, make_plan(layer, reordering().name, params, target)


def through_an_image():
    layer, mali = Layer(5, 3, 8, 5, 3, padding=1, batch=2), replace(target, name="Mali-G52", kind="gpu")
    params = make_space(layer, "implicit-gemm", mali).nearest({"form": "images"})
    return layer, params, make_plan(layer, "implicit-gemm", params, mali)


def as_on_a_cpu():
    """Its last block of tiles and its last block of channels are both partly filled."""
    layer, cpu = Layer(9, 5, 3, 6, 3, padding=1), replace(target, kind="cpu")
    wanted = {"form": "serial", "sums_m": 4, "sums_n": 4, "blocks_m": 1}
    params = make_space(layer, "winograd", cpu).nearest(wanted)
    return layer, params, make_plan(layer, "winograd", params, cpu)


def on_matrix_units():
    """Its last tiles of pixels and of filters are partly filled, and so is its last step."""
    layer, arc = Layer(3, 3, 6, 10, 2, padding=1, dtype="qasymm8"), replace(target, features=("xmx8_int8",))
    params = make_space(layer, "implicit-gemm", arc).nearest(
        {"form": "matrix", "frags_m": 3, "subgroups_m": 1}
    )
    return layer, params, emulated(make_plan(layer, "implicit-gemm", params, arc))


def simulable(launch):
    """Oclgrind's interpreter lacks the intrinsics that optimising or inlining gives one kernel."""
    options = launch.program.options + " -cl-opt-disable -Dalways_inline=noinline" * (
        launch.kernel == "reshape_lhs"
    )
    return replace(launch, program=replace(launch.program, options=options))


def run_a_transformer():
    """Its work-items share rows and queries, and one of its tokens is out of range."""
    net = Net()
    x = layer_norm(net, net.add("Gather", net.weights(5, 2, 36), given(net, "tokens", [[0, 4, 2, -5, 1]])))
    heads = net.add("Transpose", x, perm=[0, 2, 1, 3])
    y = attend(net, heads, heads, heads, net.weights(5))
    with tempfile.TemporaryDirectory() as folder:
        plan = unchecked_plan(graph_of(net, Path(folder), y), Table(replace(target, kind="gpu")))
    loaded = LoadedModel(executor, plan)
    assert_close(loaded.run(net.feed, [y])[0], net.values[y], 1e-5)
    loaded.run({"tokens": net.feed["tokens"] * 1000 * (net.feed["tokens"] == 4)}, [y])
    assert any(loaded.flags)
    print(*{launch.kernel for launch in plan.plan.run})


def run_a_product_of_two_inputs():
    net = Net()
    y = net.add("MatMul", net.input(39, 41), net.input(41, 42, name="w"))
    with tempfile.TemporaryDirectory() as folder:
        plan = unchecked_plan(graph_of(net, Path(folder), y), Table(target))
    assert_close(LoadedModel(executor, plan).run(net.feed, [y])[0], net.values[y], 1e-5)
    print(*{launch.kernel for launch in plan.plan.run})


if sys.argv[1] == "broken":  # shows that the simulator's findings reach the test
    layer = Layer(4, 4, 4, 4, 1)
    plan = make_plan(layer, "direct", make_space(layer, "direct", target).default, target)
    short = tuple(replace(b, shape=(4,)) if b.name == "packed" else b for b in plan.buffers)
    Checker(executor, Answers.compute(layer, 0, whole=True)).check(replace(plan, buffers=short))
else:
    run_a_model()
    run_a_transformer()
    run_a_product_of_two_inputs()
    special = around_a_users_kernel(), through_an_image(), as_on_a_cpu(), on_matrix_units()
    for layer, params, plan in [*cases(int(sys.argv[1])), *special]:
        print(layer.describe(), params, file=sys.stderr, flush=True)
        checker = Checker(executor, Answers.compute(layer, 0, whole=True))
        error, _ = checker.check(replace(plan, run=tuple(map(simulable, plan.run))))
        assert error <= error_limit(layer, params), error
        print(*{launch.kernel for launch in plan.prepare + plan.run})
