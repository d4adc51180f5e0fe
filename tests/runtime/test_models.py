"""`tuner export --whole`, and whole models in the C runtime."""

import json
import os
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from PIL import Image

from tests.db.synthetic import GPU, fill
from tests.model.graphs import Net
from tests.runtime.native import needed, opencl_environment, quick_cpu
from tests.runtime.small_models import SCALE, save_onnx, toy_model
from tuner import Model
from tuner.cli.models import bundling
from tuner.kernels.core.plan import Buffer, Launch, Plan, Program
from tuner.kernels.core.target import Target
from tuner.runtime.bundle import VERSION, bundle_bytes

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples" / "classify"
ODD = '"*/%s\N{SNOWMAN}'
WHOLE = ("--whole", "--format=bundle", "-o", ".")


@pytest.fixture
def network(tmp_path):
    """Two inputs, of which one has open sizes, and two outputs."""
    nodes = [
        make_node("Conv", ["image", "w"], ["c"], pads=[1] * 4),
        make_node("Add", ["c", ODD], ["sum"]),
        make_node("Relu", ["sum"], ["map"]),
        make_node("GlobalAveragePool", ["map"], ["mean"]),
    ]
    inputs = {"image": (TensorProto.FLOAT, [1, 4, "h", "w"]), ODD: (TensorProto.FLOAT, [8, 1, 1])}
    w = np.random.default_rng(0).standard_normal((8, 4, 3, 3))
    return save_onnx(tmp_path / "net.onnx", nodes, inputs, ["mean", "map"], w=w)


def listed(folder):
    return json.loads((folder / "manifest.json").read_text())["models"]


def test_c_agrees_with_python_and_onnx_runtime(network, tuner, harness, tmp_path):
    rng, device, cases = np.random.default_rng(1), quick_cpu().target.name, []
    sizes = ["--input=image=1x4x6x6", "--input=image=1x4x5x9"]
    tuner("export", network.name, *WHOLE, *sizes, "--dtype=f32", "--dtype=f16", "--device", device)
    for number, one in enumerate(listed(tmp_path)):
        cases.append({x["name"]: rng.standard_normal(x["shape"], np.float32) for x in one["inputs"]})
        for index, x in enumerate(cases[-1].values()):
            x.tofile(tmp_path / f"{number}.input{index}")

    lines = harness("models", tmp_path)

    shown = [line[1:] for line in lines if line[0] == "model"]
    assert [line[1:3] for line in shown] == [["0", "1"], ["1", "1"]] * 2
    assert shown[3][0] == listed(tmp_path)[3]["name"]
    assert shown[3][3:] == [
        "image 0 720 1 4 5 9",
        f"{ODD} 0 32 8 1 1",
        "mean 0 32 1 8 1 1",
        "map 0 1440 1 8 5 9",
    ]
    session = onnxruntime.InferenceSession(network)
    for number, (feed, dtype) in enumerate(zip(cases, ["f32", "f16"] * 2, strict=True)):
        python = Model(network, dtype=dtype, device=device).run(None, feed)
        for index, expected in enumerate(session.run(None, feed)):
            y = np.fromfile(tmp_path / f"{number}.output{index}", np.float32).reshape(expected.shape)
            np.testing.assert_array_equal(y, python[index])
            assert np.linalg.norm(y - expected) < {"f32": 1e-5, "f16": 3e-3}[dtype] * np.linalg.norm(expected)


@pytest.mark.parametrize(("scale", "status"), [(1, "0"), (1000, "11")])
def test_an_overflow_that_a_clip_would_hide_is_an_error(tuner, harness, tmp_path, scale, status):
    net = Net()
    large = net.add("Conv", net.input(1, 8, 6, 6), net.weights(8, 8, 1, 1, scale=100))
    y = net.add("Clip", net.conv(large, 8), 0.0, 6.0)
    tuner("export", net.save(tmp_path, y), *WHOLE, "--dtype=f16", "--device", quick_cpu().target.platform)
    (scale * net.feed["x"]).tofile(tmp_path / "0.input0")

    (finished,) = (line[1:] for line in harness("models", tmp_path) if line[0] == "finished")

    assert finished[0] == status
    assert ("--dtype f32" in finished[1]) == (scale > 1)
    assert np.isnan(np.fromfile(tmp_path / "0.output0", np.float32)).any() == (scale > 1)


@pytest.mark.parametrize(("token", "status"), [(-5, "0"), (5, "12")])
def test_tokens_and_bools_pass_and_an_index_out_of_range_is_an_error(tuner, harness, tmp_path, token, status):
    net = Net()
    net.feed["x"] = net.values["x"] = np.array([4, -5, 0])
    outputs = net.add("Gather", net.weights(5, 4), "x"), net.add("Less", "x", 1)
    tuner("export", net.save(tmp_path, *outputs), *WHOLE, "--device", quick_cpu().target.platform)
    np.array([4, token, 0]).tofile(tmp_path / "0.input0")

    (finished,) = (line[1:] for line in harness("models", tmp_path) if line[0] == "finished")

    assert finished[0] == status
    assert np.fromfile(tmp_path / "0.output1", np.uint8).tolist() == [0, token < 1, 1]
    assert np.array_equal(np.fromfile(tmp_path / "0.output0", np.float32), net.values[outputs[0]].ravel())


def test_launches_that_stand_in_for_the_steps_own_run_from_c(harness, tmp_path):
    toy = toy_model(5, steps=3)
    counters = Buffer("tickets", "prepared", (1,), "int32")
    clear = Launch(
        "", Program("__kernel void clear(__global int *one) { *one = 0; }"), "clear", ("tickets",), 1, 1
    )
    toy = replace(toy, plan=replace(toy.plan, joined=Plan((counters,), (clear,), toy.plan.plan.run)))
    (tmp_path / "plans.bin").write_bytes(bundle_bytes(quick_cpu().target, [], [toy]))
    np.ones(5, np.float32).tofile(tmp_path / "0.input0")

    harness("models", tmp_path)

    y = np.fromfile(tmp_path / "0.output0", np.float32)
    np.testing.assert_allclose(y, np.prod(list(toy.plan.values.values()), 0)[:5] ** 3, rtol=1e-4)


def test_hundreds_of_buffers_and_long_weights_pass_through_little_memory(harness, tmp_path):
    toys = [toy_model(5, steps=100), toy_model(300_001, 300_001, steps=1)]
    (tmp_path / "plans.bin").write_bytes(bundle_bytes(quick_cpu().target, [], toys))
    for number, toy in enumerate(toys):
        np.ones(toy.plan.inputs["x"].shape, np.float32).tofile(tmp_path / f"{number}.input0")

    lines = harness("models", tmp_path)

    memory = [list(map(int, line[1:])) for line in lines if line[0] == "memory"]
    assert [one[:2] for one in memory] == [[100 * 32 + 20, 102 * 32], [1_200_004, 3 * 1_200_004]]
    for number, toy in enumerate(toys):
        y = np.fromfile(tmp_path / f"{number}.output0", np.float32)
        np.testing.assert_allclose(y, np.prod(list(toy.plan.values.values()), 0)[: y.size] ** 3, rtol=1e-4)
        assert memory[number][2] == toy.plan.peak_bytes


def test_mistakes_and_damage_are_errors_that_say_what_is_wrong(harness, tmp_path):
    sound = bundle_bytes(quick_cpu().target, [], [toy_model(2), toy_model(3)])
    files = {
        "plans.bin": sound,
        "cut": sound[:-1],
        "flipped": sound[:-1] + bytes([sound[-1] ^ 1]),
        "shrinking": sound,
        "huge": sound,
        "newer": sound[:8] + bytes([VERSION + 1]) + sound[9:],
        "layers": bundle_bytes(quick_cpu().target, []),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    os.truncate(tmp_path / "huge", 1 << 36)
    os.truncate(tmp_path / "newer", 1 << 36)

    shown = {label: (int(code), message) for label, code, message in harness("model-misuse", tmp_path)}

    shown.pop("built", None)
    either_way = {
        "open plans.bin": (0, ""),
        "create plans.bin": (0, ""),
        "open cut": (4, "damaged"),
        "open flipped": (0, ""),
        "create flipped": (4, "damaged"),
    }
    expected = {
        **either_way,
        **{f"{label} in memory": result for label, result in either_way.items()},
        "open shrinking": (0, ""),
        "create shrinking": (4, "damaged"),
        "open huge": (4, "damaged"),
        "open newer": (5, f"format version {VERSION + 1}"),
        "absent size": (2, "no model with x=1x3x1; it has x=1x2, and x=1x3"),
        "misnamed size": (2, "no model with %s=1x3;"),
        "deep size": (1, "at most 8 axes"),
        "no size": (1, "both 'toy 2' and 'toy 3' fit"),
        "no models": (2, "export it with --whole"),
        "other bundle": (1, "not one of this bundle's models"),
        "unknown input": (2, "no input named 'y'; it has 'x'"),
        "unknown output": (2, "no output named '%n'; it has 'y'"),
        "other model": (1, "not one of this model's inputs or outputs"),
        "small input": (1, "the input 'x' must be a buffer of 12 bytes, not 11"),
        "small output": (1, "the output 'y' must be a buffer of 12 bytes, not 11"),
        "no buffer": (1, "`buffer` is NULL"),
        "unbound": (1, "the output 'y' has no buffer"),
        "in place": (1, "the input 'x' and the output 'y' must be different buffers"),
        "swapped": (0, ""),
    }
    assert shown.keys() == expected.keys()
    for label, (code, words) in expected.items():
        assert shown[label][0] == code, label
        assert words in shown[label][1], label


def test_equal_weights_and_programs_are_stored_once_and_every_bundle_has_the_newest_version():
    toys = [toy_model(2), toy_model(3)]
    both = bundle_bytes(Target(), [], toys)
    assert both.count(SCALE.source.encode()) == 1
    assert [both.count(values.tobytes()) for values in toys[0].plan.values.values()] == [1, 1]
    assert (both[8], bundle_bytes(Target(), [])[8]) == (VERSION, VERSION)


def test_a_model_is_not_bundled_for_a_device_that_is_not_here(network, tuner, store, tmp_path):
    fill(store, 2)
    said = tuner("export", network.name, *WHOLE, "--input=image=1x4x6x6", code=2).err
    assert f"this machine has no {GPU.name}" in said
    assert "--remote" in said
    assert not (tmp_path / "plans.bin").exists()


def test_a_bundle_names_no_folder_and_has_the_same_bytes_each_time(network, tuner, tmp_path):
    (tmp_path / "private").mkdir()
    path, contents = network.rename(tmp_path / "private/net.onnx"), []
    for _ in range(2):
        tuner("export", path, *WHOLE, "--input=image=1x4x6x6")
        contents.append((tmp_path / "plans.bin").read_bytes())
    assert contents[0] == contents[1]
    assert listed(tmp_path)[0]["name"].startswith("net.onnx (whole, image=1x4x6x6")
    assert b"private/" not in contents[0]
    assert '#include "parts/' not in (tmp_path / "tuner_runtime.c").read_text()


def test_what_cannot_be_bundled_is_refused_before_any_plan(network, tuner, tmp_path, monkeypatch):
    monkeypatch.setattr(bundling, "checked_plan", None)
    monkeypatch.setattr("tuner.runtime.store.MAX_WEIGHT_BYTES", 1000)
    fixed = (network.name, "--input=image=1x4x6x6")
    for args, words in {
        (): "--whole needs a model",
        (*fixed, "--format=json"): "go with --format bundle",
        (*fixed, "--layout=nchw"): "do not go with --whole",
        (*fixed, "--db=tuner.db"): "tuner.db",
        (network.name,): "--input image=",
        fixed: "the weights are past a bundle's limit",
    }.items():
        assert words in tuner("export", *WHOLE, *args, code=2).err
    assert list(tmp_path.iterdir()) == [network]


def test_the_limits_hold_for_all_the_models_together(monkeypatch):
    monkeypatch.setattr("tuner.runtime.store.MAX_WEIGHT_BYTES", 70)
    bundle_bytes(Target(), [], [toy_model(2), toy_model(3)])
    with pytest.raises(ValueError, match="weights are past"):
        bundle_bytes(Target(), [], [toy_model(2), toy_model(2, 4)])
    toy = toy_model(1)
    deep = replace(toy.plan, inputs={"x": replace(toy.plan.inputs["x"], shape=(1,) * 9)})
    with pytest.raises(ValueError, match="the input x has 9 axes"):
        bundle_bytes(Target(), [], [replace(toy, plan=deep)])


def test_the_example_names_a_colour_in_python_and_in_c(tuner, tmp_path, monkeypatch, capsys):
    cmake, environment = needed("cmake", "cmake"), opencl_environment()
    if not all(Path("/usr/include", name).exists() for name in ("CL/cl.h", "stb/stb_image.h")):
        pytest.skip("headers are missing (the packages opencl-c-headers and libstb-dev)")
    nodes = [
        make_node("Cast", ["picture"], ["x"], to=TensorProto.FLOAT),
        make_node("ReduceMean", ["x"], ["mean"], axes=[1, 2], keepdims=0),
        make_node("Div", ["mean", "total"], ["probabilities"]),
    ]
    inputs = {"picture": (TensorProto.UINT8, [1, 224, 224, 3])}
    save_onnx("model.onnx", nodes, inputs, ["probabilities"], total=np.array(200))
    Path("labels.txt").write_text("red\ngreen\nblue\n")
    photo = Image.new("RGB", (500, 300), "white")
    photo.paste((20, 120, 60), (100, 0, 400, 300))
    photo.save("photo.png")
    expected = " 60.0%  green\n 30.0%  blue\n 10.0%  red\n"

    monkeypatch.setattr(sys, "argv", ["", "model.onnx", "labels.txt", "photo.png"])
    runpy.run_path(EXAMPLE / "classify.py")
    assert capsys.readouterr().out == expected

    tuner(
        "export", "model.onnx", "--whole", "--format=bundle", "-obundle", "--device", quick_cpu().target.name
    )
    library = f"-DOpenCL_LIBRARY={environment.pop('TUNER_OPENCL_LIBRARY')}"
    options = f"-DBUNDLE={tmp_path}/bundle", library, "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror"
    subprocess.run([cmake, "-S", EXAMPLE, "-Bbuild", *options], check=True)
    subprocess.run([cmake, "--build", "build"], check=True)
    command = ["build/classify", "bundle/plans.bin", "labels.txt", "photo.png"]
    assert subprocess.check_output(command, env=os.environ | environment, text=True) == expected
