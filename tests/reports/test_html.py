"""The page's figures and sentences are readable, and follow from the results. All times are synthetic."""

import json
import math
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.db.synthetic import COMMON, GPU, LAYER, add_launch_bound_round, add_round, finalist, outcome, trial
from tests.reports.pages import (
    BROKEN,
    CUT_OFF,
    DRAW,
    IMPORTED,
    NAME,
    NAMED,
    STALE,
    TIMES,
    cells,
    panel,
    written,
)
from tuner.db.records import Finalist
from tuner.errors import Status
from tuner.kernels.choosing.decision import FEATURES
from tuner.reports.report import make_report
from tuner.results.devices import Scope

pytestmark = pytest.mark.slow
LABELS = """() => [
  ...[...document.querySelectorAll(".bars")].map((chart) => chart.querySelectorAll(".label")),
  ...[...document.querySelectorAll(".chart")].flatMap((chart) =>
    [".xtick", ".ytick", ".y2tick", ".key > span"].map((labels) => chart.querySelectorAll(labels))),
].map((labels) => [...labels].map((label) => label.textContent))"""


@pytest.mark.parametrize("width", [390, 1920])
def test_all_is_readable_and_names_stay_text(four_devices, visit, width):
    page = visit(four_devices, f"layers.open={NAMED.describe()}&layers.open={COMMON.describe()}", width)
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


def test_the_figures_say_only_what_the_evidence_holds(four_devices, visit):
    page = visit(four_devices)
    report = json.loads(make_report(four_devices.with_suffix(".db"), Scope(device=GPU.name), "json"))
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


def test_an_empty_database_and_one_of_failures_say_what_to_do(store, path, visit, without_charts):
    with pytest.warns(UserWarning, match="no results yet"):
        page = visit(written(path))
    assert "tuner sweep" in page.inner_text("main")
    store.add_trial(GPU, trial(result=outcome(math.nan, Status.WRONG, error=math.nan, message="all NaN")))
    written(path)
    page.reload()
    assert "No method has a usable result" in page.inner_text("#summary")
    assert "all NaN" in page.inner_text("#failures")
    assert page.get_attribute(".panels .answer", "data-source") == "default"


def test_a_gain_comes_with_the_times_that_it_is_made_of(store, path, visit, without_charts):
    add_launch_bound_round(store)
    add_round(store, COMMON, {"direct": 100.0, "implicit-gemm": 110.0}, is_default=True)
    page = visit(written(path))
    assert cells(page.locator("#layers"), "gain, ratio") == [
        f"1.10{TIMES}110 µs to 100 µs",
        f"1.21{TIMES}4.84 µs to 4.00 µs on the device",
    ]
    assert "4.84 µs to 4.00 µs on the device" in page.inner_text("#summary .figures")


@pytest.mark.parametrize(
    ("rates", "too_low"),
    [({"f32": 67_000.0, "launch_us": 20.0}, False), ({"f32": 100.0, "launch_us": 1.0}, True)],
)
def test_the_roof_is_too_low_only_if_a_mark_passes_it(store, path, visit, without_charts, rates, too_low):
    add_round(store, LAYER, {"direct": 10.0})
    store.set_peak_rates(GPU, rates | {"memory_gb_s": 2867.0})
    page = visit(written(path))
    assert "the winner beats the peak rates" in page.inner_text("#summary")
    assert ("roof is too low" in page.inner_text("#roofline")) == too_low


def opened_row(visit, path):
    return visit(written(path), f"layers.open={LAYER.describe()}").inner_text(".details")


@pytest.mark.parametrize(
    ("rival", "words"),
    [
        (
            outcome(20.0),
            "won because it is faster than gemm, the next method: 10.0 µs against 20.0 µs.",
        ),
        (outcome(9.9, device_us=9.6), "The clock cannot tell direct from gemm"),
        (
            outcome(9.9, device_us=9.6),
            "faster on the device than gemm, the next method: 8.00 µs against 9.60 µs.",
        ),
        (outcome(9.9, error=1e-6), "direct is tied with gemm: 10.0 µs against 9.90 µs. It has less error"),
        (outcome(5.0, error=0.01), "gemm took 5.00 µs, but cannot win: inaccurate, error 1.0e-02"),
        (outcome(None, Status.CRASH), "direct won because no other method passed the final round."),
    ],
)
def test_a_row_says_why_its_winner_won(store, path, visit, without_charts, rival, words):
    winner = finalist("direct", result=outcome(10.0, device_us=8.0))
    store.set_finalists(GPU, LAYER, [winner, finalist("gemm", result=rival)])
    assert words in opened_row(visit, path)


@pytest.mark.parametrize(
    ("times_us", "words"),
    [
        ([20.0, 10.1, *[15.0] * 17, 10.0], "seems to have converged: the last 18 of its 20 trials"),
        ([*[20.0] * 18, 10.0, 15.0], "had not converged: it took 19 of its 20 trials"),
        ([10.0, 20.0, 20.0], "3 trials, too few to tell whether it had converged"),
    ],
)
def test_a_row_says_whether_the_search_had_converged(store, path, visit, without_charts, times_us, words):
    trials = [trial("direct", one, params={"n": at}, plan_hash=str(at)) for at, one in enumerate(times_us)]
    for one in trials:
        store.add_trial(GPU, one)
    store.set_finalists(GPU, LAYER, [Finalist(trials[times_us.index(10.0)], outcome(10.0))])
    assert words in opened_row(visit, path)


def test_the_charts_figures_follow_from_the_results(store, tuner):
    add_round(store, COMMON, {"direct": 40.0, "implicit-gemm": 20.0, "winograd": 30.0})
    page = tuner("report", "--format", "html").out
    (device,) = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["devices"]
    (layer,) = device["layers"]
    operations, size_bytes = 2 * 56 * 56 * 64 * 64 * 9, 4 * (2 * 56 * 56 * 64 + 64 * 64 * 9)
    assert layer["intensity"] == pytest.approx(operations / size_bytes, rel=1e-3)
    assert layer["gflops"] == pytest.approx(operations / 20e3, rel=1e-3)
    assert layer["acl"]["acl-2021"] == ["winograd", 1.5]


def test_other_formats_do_not_load_plotly(four_devices):
    db = four_devices.with_suffix(".db")
    command = [sys.executable, "-X", "importtime", "-m", "tuner", "report", "--db", db, "--device=Stale"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "tuner.reports.text.sections" in imports
    assert "plotly" not in imports
