"""The list of passes, the verifier that follows each, and what `tuner explain` says of them."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.compiler.reading import pair_wherever_possible, steps_as_run
from tests.model.graphs import Net, assert_close, random_net
from tuner.compiler import passes
from tuner.compiler.interpreter import interpret
from tuner.compiler.readers.formats import open_model
from tuner.compiler.verifier import faults
from tuner.kernels.core.target import Target
from tuner.kernels.steps.formula import Apply, Formula
from tuner.kernels.steps.view import View


def graph_of(net, folder, *outputs):
    return open_model(net.save(folder, *outputs)).graph("f32", {"x": net.feed["x"].shape}, {})


def residual():
    net = Net()
    x = net.conv(net.input(1, 4, 6, 6), 4)
    return net, net.add("Relu", net.add("Add", net.conv(x, 4), x))


@pytest.mark.parametrize("left_out", passes.PASSES)
def test_any_pass_may_be_left_out(tmp_path, monkeypatch, left_out):
    pair_wherever_possible(monkeypatch.setattr)
    monkeypatch.setattr(passes, "PASSES", [name for name in passes.PASSES if name != left_out])
    for seed in range(10):
        net, outputs = random_net(seed)
        graph = graph_of(net, tmp_path, *outputs)
        for name, y in zip(outputs, interpret(graph, steps_as_run(graph, Target()), net.feed), strict=True):
            assert_close(y, net.values[name], 1e-4, seed)


def test_every_file_with_a_pass_is_in_the_list():
    files = [path for path in Path(passes.__file__).parent.glob("*.py") if "\ndef run(" in path.read_text()]
    assert {path.stem for path in files} == set(passes.PASSES)


def with_terms(step, *terms):
    return replace(step, formula=Formula(step.formula.shape, (*step.formula.terms, *terms)))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda a, b, c: [a, c, b], "reads a tensor of which 0 of 144 are written"),
        (lambda a, b, c: [b, c], "reads a tensor of which 0"),
        (lambda a, b, c: [a, b, c, c], "288 elements are written"),
        (lambda a, b, c: [a, b, with_terms(c, Apply("add", (0,)))], "gives add 1 operands"),
        (lambda a, b, c: [a, b, with_terms(c, Apply("exp", (99,)))], "not yet computed"),
        (lambda a, b, c: [a, b, with_terms(c, View.constant(np.ones(3)))], "reads (3,) in a formula"),
        (lambda a, b, c: [a, b, with_terms(c, b.out.walked(1, 1, (6, 1)))], "reads outside a tensor"),
        (lambda a, b, c: [a, b, replace(c, out=c.out.walked(1, -1, (6, 1)))], "outside its output"),
        (lambda a, b, c: [a, b, replace(c, formula=Formula.of(b.out))], "does not read its source's result"),
    ],
)
def test_the_verifier_says_what_is_wrong(tmp_path, spoil, words):
    net, y = residual()
    steps = passes.final_steps(graph_of(net, tmp_path, y), Target(kind="cpu"))
    assert words in "; ".join(faults(spoil(*steps)))


def test_explain_shows_each_step_and_the_passes_behind_it(tuner, tmp_path):
    net, y = residual()
    net.save(tmp_path, y)
    explained = json.loads(tuner("explain", "net.onnx", "--format=json").out)
    (model,) = explained["models"]
    assert [step["passes"] for step in model["steps"]] == [
        ["follow_memory"],
        ["fuse_epilogues"],
        ["merge_formulas", "fuse_epilogues"],
    ]
    assert model["steps"][2]["lines"] == [
        "result = convolution of t2, 6x6x4->4 k3x3 p1 f32",
        f'"{y}"[1:0, 6:6, 6:1, 4:36] = max(add(add(result, c2[1:0, 6:0, 6:0, 4:1]), t2), 0)',
    ]
    assert len(explained["layers"]) == 1
    text = tuner("explain", "net.onnx").out
    assert "3 steps" in text
    assert "made by merge_formulas, fuse_epilogues" in text
    assert "steps" not in tuner("explain", "net.onnx", "--top=1").out


def test_explain_takes_a_model_that_has_only_steps_or_only_layers(tuner, tmp_path):
    net = Net()
    net.save(tmp_path, net.add("Softmax", net.input(2, 9)))
    assert "maximum of each 9 terms" in tuner("explain", "net.onnx").out
    assert "layout" in tuner("explain", "net.onnx", "--layout=odd", code=2).err
    assert "name one of the inputs: x" in tuner("explain", "net.onnx", "--input=z=2x9", code=2).err
    (tmp_path / "net.onnx").rename(tmp_path / "rows.onnx")
    net = Net()
    net.save(tmp_path, net.conv(net.input(1, 4, 6, 6, name="image"), 4))
    both = json.loads(tuner("explain", "rows.onnx", "net.onnx", "--input=image=1x4x6x6", "--format=json").out)
    assert ([len(one["steps"]) for one in both["models"]], len(both["layers"])) == ([1, 2], 1)
    assert json.loads(tuner("explain", "net.onnx", "--dtype=qasymm8", "--format=json").out)["models"] == []
    net = Net()
    net.save(tmp_path, net.add("LRN", net.conv(net.input(1, 4, 6, 6), 4), size=3))
    text = " ".join(tuner("explain", "net.onnx").out.split())
    assert "net.onnx (part 1, f32)" in text
    assert "we have no kernel for LRN" in text
    assert "6x6x4->4 k3x3" in text
