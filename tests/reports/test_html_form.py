"""The page's form answers as `Table.lookup` does. All times are synthetic."""

import math
import random
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.db.synthetic import GPU, LAYER, add_round, fill, random_layer
from tests.reports.pages import IMPORTED, NAME, STALE, panel, written
from tuner import Layer, Table
from tuner.errors import NotApplicable
from tuner.kernels.choosing.similarity import coordinates
from tuner.kernels.core.layer import ACTIVATIONS, DTYPES, LAYOUTS
from tuner.kernels.methods.registry import default_methods
from tuner.reports.exports.export import export_text
from tuner.results.devices import Scope

pytestmark = pytest.mark.slow
SOURCES = {"measured", "predicted", "default", "none"}
HUGE = [Layer(1024, 1024, 64, 64, 1, batch=batch, dtype="f16") for batch in (8, 31, 32)]
# Fills the form without the address, which a browser lets a page change only so often.
ANSWERS = """([label, questions]) => {
  const view = viewOf(DATA.devices.find((device) => device.label === label));
  return questions.map((question) => {
    for (const field of FIELDS) field.value = question[fieldName(field)];
    const answer = make("div", askSection(view)).querySelector(".answer");
    return [answer.querySelector(".method")?.textContent ?? null, answer.dataset.source];
  });
}"""


def questions(count):
    rng = random.Random(1)
    for _ in range(count):
        changes = [
            {"dtype": rng.choice(DTYPES), "layout": rng.choice(LAYOUTS)},
            {"bias": True, "activation": rng.choice(ACTIVATIONS)},
            {"dilation": (2, 1), "stride": (1, 3), "padding": "same"},
            {"batch": 256},
        ]
        yield random_layer(rng, **rng.choice([{}, {}, {}, *changes]))


def form_text(layer):
    axes = ("kernel", "stride", "padding", "dilation")
    texts = {name: ",".join(map(str, getattr(layer, name))) for name in axes}
    words = {"bias": "yes" if layer.bias else "no", "activation": layer.activation or "none"}
    return layer.to_columns() | texts | words


def sources_of_agreeing_answers(page, path, target, more=(), **scope):
    """Asks the page and the exported table about its measured layers and many others."""
    exported = path.with_suffix(".json")
    exported.write_text(export_text(path.with_suffix(".db"), Scope(device=target.name, **scope), "json"))
    table = Table.load(exported)

    def looked_up(layer):
        try:
            choice = table.lookup(layer)
        except NotApplicable:
            return [None, "none"]
        return [choice.method, choice.source]

    layers = [*table.measured, *questions(60), *HUGE, *more]
    label = target.name + " (imported)" * target.imported
    answers = page.evaluate(ANSWERS, [label, list(map(form_text, layers))])
    assert answers == list(map(looked_up, layers))
    return {source for _, source in answers}


@pytest.mark.filterwarnings("ignore:Stale")
def test_the_form_answers_as_the_table_does(four_devices, visit):
    page = visit(four_devices)
    assert sources_of_agreeing_answers(page, four_devices, GPU) == SOURCES
    assert sources_of_agreeing_answers(page, four_devices, STALE) >= SOURCES - {"predicted"}
    assert sources_of_agreeing_answers(page, four_devices, IMPORTED) >= SOURCES - {"default"}

    answer = panel(visit(four_devices, f"device={GPU.name}"), "ask", GPU)
    panel(page, "layers", GPU).locator(".toggle", has_text=NAME).click()
    page.get_by_role("link", name="Ask about a similar layer").click()
    page.locator("#ask").get_by_label("Padding").fill("same")
    expect(answer).to_contain_text("This very layer was measured, and it takes 179 µs")
    page.locator("#ask").get_by_label("Batch").fill("5000")
    expect(answer).to_contain_text("for other sizes the rule is a guess")
    page.locator("#ask").get_by_label("Groups").fill("5")
    expect(answer).to_contain_text("The groups must divide")
    page.locator("#ask").get_by_label("Kernel").fill("three")
    expect(answer).to_contain_text("Kernel takes a whole number")


def test_a_rule_that_loses_to_the_default_is_not_recommended(store, path, visit, without_charts):
    def times(layer):
        return {"direct": 20.0, "implicit-gemm": 20.0} | {default_methods(layer, GPU)[0]: 10.0}

    fill(store, 24, times)
    methods = ("direct", "implicit-gemm")
    report = written(path, methods=methods)
    page = visit(report)
    assert "(not used)" in page.inner_text("#rule")
    assert "worse than the default" in page.inner_text("#rule .warning")
    assert sources_of_agreeing_answers(page, report, GPU, methods=methods) == SOURCES


def test_with_no_rule_a_similar_layer_makes_a_prediction(store, path, visit, without_charts):
    """The layers lie on both sides of the distance at which a measured one counts, along each of its axes."""
    measured = [LAYER, replace(LAYER, dtype="f16"), replace(LAYER, groups=32), Layer(56, 56, 256, 256, 3)]
    for layer in measured:
        add_round(store, layer, {"direct": 9.0, "implicit-gemm": 10.0, "winograd": 11.0})
    changes = {
        "batch": (1, 1, 2, 4),
        "width": (14, 28, 56),
        "in_channels": (32, 64, 30, 128),
        "out_channels": (32, 64, 30, 128),
        "kernel": (3, 3, 5, (1, 3)),
        "stride": (1, 1, 2),
        "dilation": (1, 1, 3),
        "layout": ("nhwc", "nhwc", "nchw"),
        "groups": (1, 1, 2),
    }
    rng = random.Random(0)
    near = [
        replace(layer, **{name: rng.choice(values) for name, values in changes.items()})
        for layer in measured * 40
    ]
    near += [replace(LAYER, in_channels=count, out_channels=count, groups=count) for count in (8, 64, 256)]
    report = written(path)
    page = visit(report)
    assert sources_of_agreeing_answers(page, report, GPU, near) == SOURCES
    placed = "(layers) => layers.map((columns) => coordinates(sizesOf(columns)).map(Number))"
    halves = [replace(layer, dtype="f16") for layer in near]
    first, *points = page.evaluate(placed, [layer.to_columns() for layer in halves])
    distances = [math.dist(coordinates(halves[0]), coordinates(layer)) for layer in halves[1:]]
    assert [math.dist(first, point) for point in points] == pytest.approx(distances)
    page.locator("#ask").get_by_label("Input height").fill("57")
    expect(page.locator("#ask .panels")).to_contain_text("a similar layer was measured with that method")
    assert "untuned" not in page.inner_text("#ask .panels")
