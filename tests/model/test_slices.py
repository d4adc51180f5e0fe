"""A convolution reads a slice of a wider tensor's channels where it lies, by any method."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.kernels.emulation import SMALL_TILE, emulated
from tests.model.graphs import Net, assert_close
from tests.model.transformers import graph_of
from tuner import Choice, KernelMethod, Table
from tuner.compiler.choosing import APART, ModelProblems, untuned_choice
from tuner.compiler.interpreter import interpret
from tuner.compiler.lowering import lowered_as
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import plan_model
from tuner.device.measure.answers import Answers
from tuner.device.opencl.checker import Checker
from tuner.device.opencl.loaded_model import LoadedModel
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.problems.plans import plan_of

POINTWISE = """
__kernel void conv(__global float *y, __global float *x, __global float *w, __global float *b) {
    const int at = get_global_id(0), pixel = at / OUT_CHANNELS, filter = at % OUT_CHANNELS;
    y[at] = b[filter];
    for (int c = 0; c < IN_CHANNELS; c++)
        y[at] += x[pixel * IN_CHANNELS + c] * w[filter * IN_CHANNELS + c];
}"""


def sliced_net(folder, channels=8, kernel=3, dtype="f32", batch=2, **attributes):
    """The channels on both sides of the slice are NaN. Returns the net, its graph and its last output.

    One value of the slice is NaN too, so that Winograd and FFT take their plain sums.
    """
    net = Net()
    values = net.weights(batch, 7, 6, 4 * channels)
    values[..., : 2 * channels] = values[..., 3 * channels :] = values[0, 0, 0, 2 * channels] = np.nan
    x = net.add("Transpose", net.add("Neg", net.given(values, "x")), perm=[0, 3, 1, 2])
    first, _, third, _ = net.add("Split", x, axis=1, outputs=4, num_outputs=4)
    y = net.add("Neg", net.conv(third, channels, kernel, **attributes))
    return net, graph_of(net, folder, first, y, dtype=dtype), y


def assert_alike(ours, theirs, limit):
    assert np.array_equal(np.isnan(ours), np.isnan(theirs))
    assert_close(np.nan_to_num(ours), np.nan_to_num(theirs), limit)


def run_as(executor, target, net, graph, method, pick, steps=None, change=lambda plan: plan):
    """`pick` takes the convolution's parameters from its space. Returns the last output."""
    model = ModelProblems(steps or final_steps(graph, target), target)
    (conv,) = (step for step in model.steps if step.source.layer)
    assert conv.source.input_slice
    chosen = Choice(method=method, params=pick(make_space(conv.source.layer, method, target)))

    def choice(step):
        return (
            APART if step in model.pairs else chosen if step is conv else untuned_choice(step, Table(target))
        )

    plan = plan_model(graph, lowered_as(model, target, choice), target)
    plan = replace(plan, steps=tuple(replace(step, plan=change(step.plan)) for step in plan.steps))
    return LoadedModel(executor, plan).run(net.feed, list(plan.outputs))[-1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("method", METHOD_NAMES)
def test_every_method_reads_only_the_slice(executor, tmp_path, method, seed):
    rng = random.Random(f"{method} {seed}")
    groups = rng.choice([1, 2, 8]) if method in ("direct", "gemm", "implicit-gemm") else 1
    net, graph, y = sliced_net(tmp_path, groups=groups)
    ours = run_as(executor, executor.target, net, graph, method, lambda space: space.draw(rng))
    assert_alike(ours, net.values[y], 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("form", "kernel"), [("mma", 1), ("wgmma_halo", 3), ("matrix", 3)])
def test_the_matrix_units_read_only_the_slice(executor, tmp_path, form, kernel):
    if "subgroups" not in executor.target.features:
        pytest.skip("this runtime has no sub-groups; the `intel` extra has")
    target = replace(executor.target, features=(*executor.target.features, "mma", "wgmma", "rdna3_f16"))
    net, graph, y = sliced_net(tmp_path, 24, kernel, "f16")
    wanted = SMALL_TILE | {"form": form}
    ours = run_as(
        executor, target, net, graph, "implicit-gemm", lambda one: one.nearest(wanted), change=emulated
    )
    assert_alike(ours, net.values[y], 2e-3)


@pytest.mark.slow
def test_an_image_is_made_of_the_slice_alone(executor, tmp_path):
    target = replace(executor.target, kind="gpu", name="Mali-G78", vendor="ARM", vector_width=4, features=())
    if not all(target.max_image_size):
        pytest.skip("this runtime has no images")
    net, graph, y = sliced_net(tmp_path)
    ours = run_as(executor, target, net, graph, "implicit-gemm", lambda one: one.nearest({"form": "images"}))
    assert_alike(ours, net.values[y], 1e-5)


@pytest.mark.slow
def test_a_users_method_and_a_plainer_form_are_given_a_dense_copy(executor, tmp_path):
    net, graph, y = sliced_net(tmp_path, kernel=1)
    mine = KernelMethod("mine", POINTWISE, "conv", launch=lambda layer, _: (layer.output_size, 1))
    steps = final_steps(graph, executor.target)
    plainer = [one for step in steps for one in (step.source.plainer(step) if step.source.layer else [step])]
    for method, own in ((mine.name, steps), ("direct", plainer)):
        ours = run_as(executor, executor.target, net, graph, method, lambda space: space.default, own)
        assert_alike(ours, net.values[y], 1e-5)


@pytest.mark.slow
def test_a_sweep_checks_the_step_on_its_slice(executor, tmp_path):
    _, graph, _ = sliced_net(tmp_path)
    model = ModelProblems(final_steps(graph, executor.target), executor.target)
    (problem,) = (one for one in model.of.values() if one.layer)
    plan = plan_of(
        problem, "direct", make_space(problem.layer, "direct", executor.target).default, executor.target
    )
    assert '"input_slice": [16, 32]' in problem.spec
    assert Checker(executor, Answers.compute(problem, 1, whole=True)).check(plan)[0] < 1e-5


def dense_block(net, x):
    """As in ESRGAN, each convolution reads all that came before it."""
    pieces = [x]
    for _ in range(3):
        pieces.append(net.add("Relu", net.conv(net.add("Concat", *pieces, axis=1), 16)))
    return net.add("Add", net.conv(net.add("Concat", *pieces, axis=1), 32), x), 4


def cross_stage(net, x):
    """As in YOLO, half of the channels pass through blocks, and every block's output is joined."""
    pieces = net.add("Split", x, axis=1, outputs=2, num_outputs=2)
    for _ in range(2):
        pieces.append(net.add("Add", net.conv(net.conv(pieces[-1], 16), 16), pieces[-1]))
    return net.conv(net.add("Concat", *pieces, axis=1), 32, 1), 5


def misaligned(net, x):
    _, rest = net.add("Split", x, [16, 16], axis=1, outputs=2)
    return net.add("Add", net.conv(net.add("Slice", x, [1], [17], [1]), 16), rest), 2


@pytest.mark.parametrize("block", [dense_block, cross_stage, misaligned])
def test_only_a_slice_whose_vectors_are_misaligned_is_copied(tmp_path, block):
    net = Net()
    y, count = block(net, net.conv(net.input(2, 1, 5, 4), 32))
    graph = graph_of(net, tmp_path, y)
    for target in (Target(), Target(vendor="NVIDIA", compute_units=132, features=("mma", "wgmma"))):
        steps = final_steps(graph, target)
        assert len(steps) == 1 + count
        assert_close(interpret(graph, steps, net.feed)[0], net.values[y], 1e-5)
