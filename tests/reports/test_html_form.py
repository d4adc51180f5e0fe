"""The page's form answers as `Table.lookup` does. All times are synthetic."""

import random

import pytest
from playwright.sync_api import expect

from tests.db.synthetic import GPU, fill, random_layer
from tests.reports.pages import IMPORTED, NAME, STALE, panel, written
from tuner import Layer, Table
from tuner.errors import NotApplicable
from tuner.kernels.core.layer import ACTIVATIONS, DTYPES, LAYOUTS
from tuner.kernels.methods.registry import default_methods
from tuner.reports.exports.export import export_text
from tuner.results.devices import Scope

pytestmark = pytest.mark.slow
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


def sources_of_agreeing_answers(page, path, target, **scope):
    """Asks the page and the exported table about its measured layers and many others."""
    exported = path.with_suffix(".json")
    exported.write_text(export_text(path.with_suffix(".db"), Scope(device=target.name, **scope), "json"))
    table = Table.load(exported)

    def looked_up(layer):
        try:
            return table.lookup(layer).method
        except NotApplicable:
            return None

    layers = [*table.measured, *questions(60), *HUGE]
    label = target.name + " (imported)" * target.imported
    answers = page.evaluate(ANSWERS, [label, list(map(form_text, layers))])
    assert [method for method, _ in answers] == list(map(looked_up, layers))
    return {source for _, source in answers}


@pytest.mark.filterwarnings("ignore:Stale")
def test_the_form_answers_as_the_table_does(four_devices, visit):
    page = visit(four_devices)
    assert sources_of_agreeing_answers(page, four_devices, GPU) == {"measured", "rule", "default", "none"}
    assert sources_of_agreeing_answers(page, four_devices, STALE) == {"measured", "default", "none"}
    assert sources_of_agreeing_answers(page, four_devices, IMPORTED) >= {"measured", "rule", "none"}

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
    assert sources_of_agreeing_answers(page, report, GPU, methods=methods) == {"measured", "default", "none"}
