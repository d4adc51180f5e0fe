"""`Model` and `tuner run`, on a real OpenCL runtime."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest

from tests.compiler.reading import pair_wherever_possible
from tests.kernels.emulation import SMALL_TILE, emulated
from tests.model.graphs import Net, assert_close, expected
from tuner import Choice, InputError, Model, Table
from tuner.cli.models.variants import read_variants
from tuner.compiler import planning
from tuner.compiler.interpreter import interpret
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import unchecked_plan
from tuner.compiler.readers.formats import open_model
from tuner.device.opencl.loaded_model import LoadedModel, has_lost
from tuner.kernels.methods.spaces import make_space
from tuner.model import plans as plans_module
from tuner.model.checking import checked_plan
from tuner.model.model import loaded_at


def small_net():
    net = Net()
    x = net.add("Relu", net.conv(net.input(1, 4, 6, 6), 8))
    return net, net.add("Sigmoid", x), net.add("GlobalAveragePool", x)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["mma", "wgmma", "matrix"])
def test_matrix_units_add_a_residual_at_the_edges_of_their_tiles(executor, tmp_path, form):
    if "subgroups" not in executor.target.features:
        pytest.skip("this runtime has no sub-groups; the `intel` extra has")
    target = replace(executor.target, features=(*executor.target.features, "mma", "wgmma", "rdna3_f16"))
    net = Net()
    x = net.add("Transpose", net.input(1, 5, 5, 24), perm=[0, 3, 1, 2])
    y = net.add("Softmax", net.add("Relu", net.add("Add", net.conv(x, 24, 1), x)), axis=1)
    graph = open_model(net.save(tmp_path, y)).graph("f16", {"x": (1, 5, 5, 24)}, {})
    steps = final_steps(graph, target)
    (layer,) = planning.tuned_layers(steps)
    params = make_space(layer, "gemm", target).nearest(SMALL_TILE | {"form": form})
    plan = unchecked_plan(graph, Table(target, measured={layer: [Choice(method="gemm", params=params)]}))
    assert any("#define FUSED_RESIDUAL" in program.source for program in plan.plan.programs)
    plan = replace(plan, steps=tuple(replace(step, plan=emulated(step.plan)) for step in plan.steps))
    assert_close(LoadedModel(executor, plan).run(net.feed, [y])[0], net.values[y], 2e-3)


@pytest.mark.slow
def test_pairs_of_steps_in_one_launch_match_onnx_runtime(tmp_path, monkeypatch):
    pair_wherever_possible(monkeypatch.setattr)
    net = Net()
    x = net.conv(net.add("Relu", net.conv(net.input(2, 12, 7, 5), 12, groups=12, strides=[2, 1])), 20, 1)
    gate = net.conv(net.add("Relu", net.conv(net.add("GlobalAveragePool", x), 6, 1)), 20, 1)
    y = net.conv(net.add("Mul", x, net.add("Sigmoid", gate)), 7, 1)
    model = Model(net.save(tmp_path, y), device="cpu")
    assert_close(model(net.feed["x"]), net.values[y], 1e-5)
    assert sum(", then " in one.work for one in loaded_at(model, {"x": (2, 12, 7, 5)}).labels) == 3


@pytest.mark.slow
def test_each_size_gets_a_plan_and_threads_may_share_them(tmp_path, monkeypatch):
    planned = []
    monkeypatch.setattr(
        plans_module, "checked_plan", lambda *args, **how: planned.append(1) or checked_plan(*args, **how)
    )
    net, y, pooled = small_net()
    path = net.save(tmp_path, y, pooled, open_axes=(2, 3))
    model = Model(path, device="cpu")
    assert (model.input_names, model.output_names, planned) == (["x"], [y, pooled], [])
    # Enough runs to pass the point where a command buffer is kept or dropped. None of them is contiguous.
    feeds = [{"x": net.weights(6, 6 + at % 2, 4, 1).T} for at in range(40)]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda feed: model.run([pooled, y], feed), feeds))
    for feed, ours in zip(feeds, found, strict=True):
        for mine, theirs in zip(ours, expected(path, feed)[::-1], strict=True):
            assert_close(mine, theirs, 1e-5)
    assert len(planned) == 2


def test_mistakes_in_a_call_are_named_before_any_work(tmp_path, monkeypatch):
    monkeypatch.delattr(plans_module, "checked_plan")
    net, y, pooled = small_net()
    path, x = net.save(tmp_path, y, pooled, open_axes=(2, 3)), net.feed["x"]
    model = Model(path, device="cpu")
    for call, message in [
        (lambda: model(x), r"call run\(None"),
        (lambda: model.run(None, {"image": x}), r"a dict of \['x'\], not \['image'\]"),
        (lambda: model.run(["z"], {"x": x}), "the outputs must be a list from"),
        (lambda: model.run(None, {"x": x.astype(float)}), "must be float32.* not float64"),
        (lambda: model.run(None, {"x": x[:, :3]}), "not float32 of shape 1x3x6x6"),
        (lambda: Model(path, inputs={"x": (4, 6, 6)}), "x has 4 axes"),
        (lambda: Model(path, inputs={"y": (1, 4, 6, 6)}), r"by the names \['x'\]"),
        (lambda: Model(path, dtype="qasymm8"), "f32"),
        (lambda: Model(path, "table.json"), r"Table\.load"),
        (lambda: Model(tmp_path / "missing.onnx"), "missing.onnx"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_bundle_names_every_operator_that_we_lack(tuner, tmp_path):
    net = Net()
    x = net.add("Det", net.add("LRN", net.conv(net.input(1, 4, 6, 6), 8), size=3))
    y = net.add("DequantizeLinear", net.add("QuantizeLinear", x, 0.1), 0.1)
    path = net.save(
        tmp_path, net.add("Add", y, net.add("EyeLike", net.weights(1, 8)))
    )  # a constant may use any
    message = " ".join(tuner("export", "--whole", "--format=bundle", "-obundle", path, code=2).err.split())
    assert all(f"no kernel for {name}" in message for name in ("Det", "LRN"))
    assert sorted(tmp_path.iterdir()) == [path]
    assert "6x6x4" in tuner("layers", path).out


def test_damage_to_a_file_is_an_input_error_or_harmless(tmp_path):
    net, y, pooled = small_net()
    path = net.save(tmp_path, y, pooled)
    data, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    weights = data.index(net.constants["constant_0"].tobytes())
    for at in [*rng.integers(weights, size=150), *rng.integers(len(data) - 150, len(data), size=100)]:
        path.write_bytes(data[:at] + bytes([rng.integers(128)]) + data[at + 1 :])
        try:
            read_variants([str(path)], [], [])
        except InputError:
            refused += 1
    assert refused > 100


def test_weights_in_another_file_are_read_or_missed_by_name(tmp_path):
    net, y, _ = small_net()
    path = net.save(tmp_path, y)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    (variant,) = read_variants([str(path)], [], [])
    assert_close(interpret(variant.graph, variant.graph.steps, net.feed)[0], net.values[y], 1e-5)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(InputError, match=r"weights are in another file.*weights\.bin"):
        Model(path)


@pytest.mark.slow
def test_run_works_untuned_and_then_uses_the_sweep_that_it_suggests(tuner, tmp_path):
    net, y, pooled = small_net()
    net.save(tmp_path, y, pooled, open_axes=(2, 3))
    assert "--input" in tuner("run", "net.onnx", code=2).err
    flags = ["--device", "cpu", "--input", "1x4x6x6"]
    text = tuner("run", "net.onnx", *flags, "--profile").out
    assert "peak memory" in text
    assert "6x6x4->8" in text
    suggested = text.split("Run: tuner ")[1].split()
    assert suggested == ["sweep", "net.onnx", *flags]
    tuner(*suggested, "--trials=1", "--method=direct", "--cooldown=0")
    run = json.loads(tuner("run", "net.onnx", *flags, "--compare", "--format=json").out)
    assert (run["layers"], run["measured_layers"], run["inputs"]) == (1, 1, {"x": [1, 4, 6, 6]})
    assert run["untuned_steps"] == 0
    assert 0 < run["activation_bytes"] < run["peak_bytes"]
    assert run["comparison"]["runtime"] == "ONNX Runtime"
    assert run["comparison"]["errors"].keys() == {y, pooled}
    assert 0 < max(run["comparison"]["errors"].values()) < 1e-5


def test_a_slow_command_buffer_is_given_up_early_and_a_close_one_at_the_end():
    assert not has_lost([9.0], [1.0])  # its first run may be slow
    assert has_lost([9.0, 2.0], [1.0])
    assert not has_lost([1.05] * 7, [1.0] * 7)
    assert has_lost([1.05] * 8, [1.0] * 8)
    assert not has_lost([0.98] * 8, [1.0] * 8)
