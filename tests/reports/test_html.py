"""The HTML report, in headless Chromium. All times are synthetic."""

import json
import math
import random
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.db.synthetic import COMMON, GPU, LAYER, add_round, fill, outcome, random_layer, trial
from tuner import Layer, Table
from tuner.db.records import Finalist, ImportedTime
from tuner.db.store import Store
from tuner.errors import NotApplicable, Status
from tuner.kernels.choosing.conditions import OwnMethod
from tuner.kernels.choosing.decision import FEATURES
from tuner.kernels.core.layer import ACTIVATIONS, DTYPES, LAYOUTS
from tuner.kernels.core.network import Network, Skipped
from tuner.kernels.core.target import IMPORTED_VENDOR, Target
from tuner.kernels.methods.registry import default_methods
from tuner.reports.exports.export import export_text
from tuner.reports.report import make_report
from tuner.results.devices import Scope
from tuner.selection.derive import refit

pytestmark = pytest.mark.slow
NAME = '</script><img src=x onerror=alert(1)><a href="x">&lt;%{x}{{7*7}}'
NAMED = replace(LAYER, name=NAME, count=3)
LONG = replace(COMMON, batch=64, name="an_unbroken_name" * 8 + " | its_twin")
STALE = replace(GPU, name=f"Stale {NAME}", driver=NAME, set_aside=("winograd",), max_buffer_bytes=2**31)
BROKEN = replace(GPU, name="Broken board")
HUGE = [Layer(1024, 1024, 64, 64, 1, batch=batch, dtype="f16") for batch in (8, 31, 32)]
IMPORTED = Target(name="My board", vendor=IMPORTED_VENDOR)

DRAW = "document.querySelectorAll('.canvas').forEach((area) => area.draw())"
# Text that leaves the window, its cell or its chart, and whatever hides some of its content.
CUT_OFF = """() => {
  const found = [], range = document.createRange();
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = texts.nextNode()); ) {
    if (node.parentElement.closest("script, #js-plotly-tester")) continue;
    range.selectNode(node);
    const own = range.getBoundingClientRect();
    const room = node.parentElement.closest("td, th, .canvas, .panel, body").getBoundingClientRect();
    if (own.width && (own.left < room.left - 1 || own.right > room.right + 1)) found.push(node.data);
  }
  const hiding = [...document.querySelectorAll("html, nav, section, .table, td")]
    .filter((one) => one.scrollWidth > one.clientWidth + 1);
  return [...found, ...hiding.map((one) => one.outerHTML.slice(0, 200))];
}"""
LABELS = """() => [
  ...[...document.querySelectorAll(".bars")].map((chart) => chart.querySelectorAll(".label")),
  ...[...document.querySelectorAll(".chart")].flatMap((chart) =>
    [".xtick", ".ytick", ".y2tick", ".key > span"].map((labels) => chart.querySelectorAll(labels))),
].map((labels) => [...labels].map((label) => label.textContent))"""
# Fills the form without the address, which a browser lets a page change only so often.
ANSWERS = """([label, questions]) => {
  const view = viewOf(DATA.devices.find((device) => device.label === label));
  return questions.map((question) => {
    for (const field of FIELDS) field.value = question[fieldName(field)];
    const answer = make("div", askSection(view)).querySelector(".answer");
    return [answer.querySelector(".method")?.textContent ?? null, answer.dataset.source];
  });
}"""


@pytest.fixture(scope="module")
def tab():
    """Shared, since reading Plotly takes a browser longer than most tests do."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"]).new_page(
            offline=True
        )


def written(db, **scope):
    path = db.with_suffix(".html")
    path.write_text(make_report(db, Scope(**scope), "html"), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """The page of four devices: one with a rule, one stale, one with no winner and one imported."""
    db = tmp_path_factory.mktemp("page") / "tuner.db"
    with Store(db, create=True) as store:
        layers = fill(store, 24)
        store.add_network(Network(NAME, (NAMED, LONG), (Skipped(NAME, NAME),)))
        add_round(store, LONG, {"implicit-gemm": 3_179_000.0, "direct": 1_179_000.0}, is_default=True)
        for layer in layers[:3]:
            for at in range(8):
                made = trial("gemm", 90.0 - 50 * (at % 2), layer=layer, params={NAME: at % 2}, plan_hash="x")
                store.add_trial(GPU, made)
        slower = Finalist(trial("direct", 100.0, layer=NAMED), outcome(179.0, device_us=170.0))
        default = Finalist(
            trial("implicit-gemm", 358.0, layer=NAMED, is_default=True), outcome(358.0, device_us=350.0)
        )
        store.set_finalists(GPU, NAMED, [slower, default])
        store.set_peak_rates(GPU, {"f32": 67_000.0, "memory_gb_s": 2867.0, "launch_us": 2.0})
        refit(store, GPU)

        add_round(store, NAMED, {"gemm": 8.0}, STALE, plan_hash="old", code_hash="old")
        store.add_trial(BROKEN, trial(result=outcome(math.nan, Status.WRONG, error=math.nan, message=NAME)))
        store.add_imported(
            ImportedTime(IMPORTED, layer, method, time_us, {"text": NAME})
            for layer in layers[:16]
            for method, time_us in (("mine", 20.0), ("winograd", 600.0 / layer.in_channels))
        )
        store.set_own_method(IMPORTED, "mine", OwnMethod(applies=("groups=1 in_channels%8=0",)))
        store.set_own_method(IMPORTED, "winograd", OwnMethod(applies=("kernel=3x3|5x5 height<=28",)))
    return written(db)


@pytest.fixture
def visit(tab):
    """Opens a report. Afterwards, the page must have logged nothing and asked for nothing but itself."""
    page, events = tab, []
    listeners = {
        "console": lambda message: message.type in ("error", "warning") and events.append(message.text),
        "pageerror": lambda error: events.append(str(error)),
        "request": lambda request: request.is_navigation_request() or events.append(request.url),
    }
    for name, listener in listeners.items():
        page.on(name, listener)

    def visit(path, address="", width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(f"{path.as_uri()}#{address}", timeout=120_000)
        return page

    yield visit
    for name, listener in listeners.items():
        page.remove_listener(name, listener)
    assert events == []


@pytest.fixture
def without_charts(monkeypatch):
    monkeypatch.setattr("plotly.offline.get_plotlyjs", lambda: "")


def cells(scope, title):
    return scope.locator(f'td[data-title="{title}"]').all_text_contents()


def panel(page, section, target):
    return page.locator(f"#{section} .panel", has=page.locator("h3", has_text=target.name))


@pytest.mark.parametrize("width", [390, 1920])
def test_all_is_readable_and_names_stay_text(mixed, visit, width):
    page = visit(mixed, f"layers.open={NAMED.describe()}&layers.open={COMMON.describe()}", width)
    page.evaluate(DRAW)
    assert page.locator(".canvas:has(.trace)").count() == page.locator(".canvas").count() > 8
    assert page.evaluate(CUT_OFF) == []
    assert [labels for labels in page.evaluate(LABELS) if len(set(labels)) < len(labels)] == []
    assert page.locator("th.number:not(:has(small))").count() == 0
    assert page.locator("td:not(.number)", has_text=re.compile(r"^[\d.,]+$")).count() == 0
    terms = "[...document.querySelectorAll('[data-term]')].map((one) => one.dataset.term)"
    needed = {*page.evaluate(terms), *FEATURES, *Status} - {Status.OK, Status.NOT_APPLICABLE}
    assert needed <= set(page.evaluate("[...TERMS.keys()]"))
    page.locator("#summary [data-term=default]").first.click()
    expect(page.get_by_role("tooltip")).to_contain_text("with no tuning")

    assert page.locator("img, a[href=x]").count() == 0
    for section in ("summary", "layers", "methods", "search", "failures"):
        assert NAME in page.text_content(f"#{section}")
    panel(page, "roofline", STALE).locator(".point").hover(force=True)
    expect(page.locator("#roofline .hovertext")).to_contain_text(NAME)


def test_one_filter_narrows_every_section_and_back_and_reload_keep_it(mixed, visit):
    page = visit(mixed, "network=gone")
    expect(page.locator("#matches output")).to_have_text("26 layers")
    page.get_by_label("Device", exact=True).select_option(GPU.name)
    page.get_by_role("searchbox").fill("CONV2")
    page.evaluate(DRAW)
    names = ["conv2", "conv20", "conv21", "conv22", "conv23"]
    for part in ("#summary [data-chart=time]", "#layers", "#methods"):
        assert sorted(page.locator(f"{part} .name").all_text_contents()) == names
    assert page.locator("#roofline .point").count() == 5
    assert sum(map(int, cells(page.locator("#rule"), "layers, count"))) == 5
    assert cells(page.locator("#search"), "searches, count")[0] == "5"

    def place():
        return page.get_by_role("searchbox").input_value(), page.evaluate("scrollY")

    link = page.locator("#methods a", has_text="conv21")
    link.scroll_into_view_if_needed()
    before = place()
    link.click()
    expect(page.locator("#layers .opened")).to_be_in_viewport()
    page.evaluate("scrollBy(0, 100)")
    opened = place()
    assert opened != before
    for step, wanted, rows in ((page.reload, opened, 1), (page.go_back, before, 0)):
        step()
        page.wait_for_function(f"() => Math.abs(scrollY - {wanted[1]}) < 2")
        assert (place()[0], page.locator(".opened").count()) == ("CONV2", rows)

    for text, matches in (("its_twin", 1), ("an_unbroken...name", 1), ("no such layer", 0)):
        page.get_by_role("searchbox").fill(text)
        expect(page.locator("#matches output")).to_have_text(f"{matches} of 26 layers")
    assert page.get_by_text("No layer matches the filter.").count() == 8
    page.get_by_role("button", name="Clear").click()
    layers = panel(page, "layers", GPU)
    layers.get_by_role("button", name="clock tuned").click()
    assert cells(layers, "clock tuned, µs")[:3] == ["1,179,000", "179", "10.0"]


def test_the_figures_say_only_what_the_evidence_holds(mixed, visit):
    page = visit(mixed)
    report = json.loads(make_report(mixed.with_suffix(".db"), Scope(device=GPU.name), "json"))
    totals = {one["name"]: one["time_us"] / 1e3 for one in report["devices"][0]["networks"]}
    summary = panel(page, "summary", GPU)
    shown = [float(cell.replace(",", "")) for cell in cells(summary, "clock tuned, ms")]
    assert sorted(shown) == pytest.approx(sorted(totals.values()), rel=0.005)
    assert "memory 2,867 GB/s" in summary.inner_text()
    assert "2,867 GB/s, 67,000 GFLOP/s" in panel(page, "roofline", GPU).inner_text()
    page.evaluate(DRAW)
    roof = panel(page, "roofline", GPU).locator(".canvas").evaluate("(area) => area.data.at(-1)")
    assert roof["y"][0] / roof["x"][0] == pytest.approx(2867)
    winograd = panel(page, "rule", GPU).locator("tr", has_text="always winograd")
    assert cells(winograd, "mean slowdown, ratio") == ["\N{EN DASH}"]

    search = panel(page, "search", GPU)
    single, searches = re.search(r"(\d+) of (\d+) searches had only one trial", search.inner_text()).groups()
    assert int(searches) - int(single) == 3
    curves = search.locator(".canvas").evaluate(
        "(area) => area.data.map((one) => [one.method, one.x.length])"
    )
    assert curves == [["gemm", 9]] * 2
    assert "On 1 of 26 layers, a method's best screening time and its final time" in search.inner_text()

    panel(page, "layers", GPU).locator(".toggle", has_text=NAME).click()
    details = panel(page, "layers", GPU).locator(".details")
    assert cells(details, "clock time, µs") == ["179", "358"]
    assert all("form=" in cell for cell in cells(details, "parameters"))
    assert "The direct curve ends at 100 µs, and the table says 179 µs" in details.inner_text()
    assert "Only one trial was made of direct, implicit-gemm" in details.inner_text()

    assert "No method has a usable result" in panel(page, "summary", BROKEN).inner_text()
    assert "These times were imported" in panel(page, "summary", IMPORTED).inner_text()
    assert "There is no roof" in panel(page, "roofline", IMPORTED).inner_text()
    panel(page, "summary", STALE).locator(".warning", has_text="stale").get_by_role("link").click()
    assert page.locator("#layers .opens .flag").all_text_contents() == ["stale"]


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
def test_the_form_answers_as_the_table_does(mixed, visit):
    page = visit(mixed)
    assert sources_of_agreeing_answers(page, mixed, GPU) == {"measured", "rule", "default", "none"}
    assert sources_of_agreeing_answers(page, mixed, STALE) == {"measured", "default", "none"}
    assert sources_of_agreeing_answers(page, mixed, IMPORTED) >= {"measured", "rule", "none"}

    answer = panel(visit(mixed, f"device={GPU.name}"), "ask", GPU)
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


def test_an_empty_database_and_one_of_failures_say_what_to_do(store, path, visit, without_charts):
    with pytest.warns(UserWarning, match="no results yet"):
        page = visit(written(path))
    assert "tuner sweep" in page.inner_text("main")
    store.add_trial(GPU, trial(result=outcome(math.nan, Status.WRONG, error=math.nan, message="all NaN")))
    written(path)
    page.reload()
    assert "No method has a usable result" in page.inner_text("#summary")
    assert "all NaN" in page.inner_text("#failures")
    assert page.get_attribute(".answer", "data-source") == "default"


def test_the_charts_figures_follow_from_the_results(store, tuner):
    add_round(store, COMMON, {"direct": 40.0, "implicit-gemm": 20.0, "winograd": 30.0})
    page = tuner("report", "--format", "html").out
    (device,) = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["devices"]
    (layer,) = device["layers"]
    operations, size_bytes = 2 * 56 * 56 * 64 * 64 * 9, 4 * (2 * 56 * 56 * 64 + 64 * 64 * 9)
    assert layer["intensity"] == pytest.approx(operations / size_bytes, rel=1e-3)
    assert layer["gflops"] == pytest.approx(operations / 20e3, rel=1e-3)
    assert layer["acl"]["acl-2021"] == ["winograd", 1.5]


def test_other_formats_do_not_load_plotly(mixed):
    db = mixed.with_suffix(".db")
    command = [sys.executable, "-X", "importtime", "-m", "tuner", "report", "--db", db, "--device=Stale"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "tuner.reports.text.sections" in imports
    assert "plotly" not in imports
