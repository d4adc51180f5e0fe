"""The HTML report, in headless Chromium."""

import json
import math
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from tests.db.synthetic import COMMON, GPU, LAYER, add_round, fill, outcome, trial
from tuner.errors import Status
from tuner.kernels.core.network import Network
from tuner.kernels.core.outcome import Outcome

pytestmark = pytest.mark.slow
NAME = '</script><img src=//x onerror=alert(1)><a href="//x">&lt;%{x}{{7*7}}'
DRAWN = "() => [...document.querySelectorAll('.chart')].every((chart) => chart.children.length)"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tuner, tmp_path):
    """Opens the report. Afterwards, the page must have logged nothing and asked for nothing but itself."""
    path, events = tmp_path / "report.html", []
    page = browser.new_page(offline=True)
    page.set_default_timeout(120_000)
    page.on("console", lambda message: message.type in ("error", "warning") and events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    page.on("request", lambda request: request.url != path.as_uri() and events.append(request.url))

    def visit(width=1280):
        tuner("report", "--format", "html", "--detail", "-o", path)
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        page.wait_for_function(DRAWN)
        return page

    yield visit
    page.close()
    assert events == []


def column(table, number):
    return table.locator(f"tbody tr:not([hidden]) td:nth-child({number})").all_text_contents()


def test_tables_sort_and_filter_and_every_chart_is_drawn(store, visit):
    layers = fill(store, 24)
    for at, layer in enumerate(layers[:3]):
        add_round(store, layer, {"direct": (900.0, 2000.0, 3e6)[at], "gemm": 4e6}, is_default=True)
    for at in range(8):
        params = {"item_x": at % 2}
        store.add_trial(
            GPU, trial("gemm", 90.0 - 50 * (at % 2), layer=layers[5], params=params, plan_hash="x")
        )
    store.add_trial(GPU, trial(layer=COMMON, result=Outcome(status=Status.CRASH)))
    page = visit()
    assert page.locator(".chart:has(.point)").count() == page.locator(".chart").count() == 8

    totals = page.locator("#layers .table").first
    totals.get_by_role("button", name="total").click()
    assert [cell.split()[1] for cell in column(totals, 3)] == ["us", "us", "ms", "s"]

    table = page.locator("#methods .table").first
    table.get_by_role("button", name="winograd").click()
    table.get_by_role("button", name="winograd").click()
    times = [float(cell.strip("*=~ ")) if cell[0].isdigit() else -math.inf for cell in column(table, 5)]
    assert times == sorted(times, reverse=True)
    assert {14.0, 6.0, -math.inf} == set(times)
    table.get_by_role("searchbox").fill("CONV2")
    assert sorted(column(table, 1)) == ["conv2", "conv20", "conv21", "conv22", "conv23"]
    assert page.locator("#methods .ytick").all_text_contents() == column(table, 1)
    table.get_by_role("searchbox").fill("no such layer")
    assert "No layer" in page.locator("#methods .chart").inner_text()

    page.locator("#search select").select_option(label="conv0")
    assert "best so far, us" in page.locator("[data-chart=convergence]").inner_text()
    page.locator("#map [name=y]").select_option("batch")
    assert page.locator("#map .ytitle").text_content() == "batch"


def test_names_stay_text_and_devices_stand_side_by_side(store, visit):
    layer, short = replace(LAYER, name=NAME), replace(COMMON, name="<b>x</b>&amp;")
    store.add_network(Network(NAME, (layer, short)))
    for target, time_us in ((GPU, 5.0), (replace(GPU, name=NAME, driver=NAME), 8.0)):
        for one in (layer, short):
            add_round(store, one, {"implicit-gemm": time_us}, target, is_default=True)
        store.add_trial(target, trial(target=target, result=Outcome(status=Status.CRASH, message=NAME)))
    page = visit(1600)
    assert page.locator("main img, main a").count() == 0
    assert page.locator("#use .table").first.locator("tbody tr").first.locator("td").all_inner_texts() == [
        NAME,
        "8.00",
        "implicit-gemm",
        "5.00",
        "implicit-gemm",
    ]
    assert short.name in page.locator("#methods .ytick").all_text_contents()
    page.locator("#roofline .point").first.hover(force=True)
    assert page.locator("#roofline .hovertext").text_content().startswith(NAME)
    left, right = (panel.bounding_box() for panel in page.locator("#map .panel").all())
    assert left["y"] == right["y"]

    page.set_viewport_size({"width": 360, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth === 360")


def test_an_empty_database_and_one_of_failures_say_what_to_do(store, visit):
    assert "tuner sweep" in visit().inner_text("main")
    store.add_trial(GPU, trial(result=outcome(math.nan, Status.WRONG, error=math.nan, message="all NaN")))
    page = visit()
    assert "No method has a usable result" in page.inner_text("#gain")
    assert "all NaN" in page.inner_text("#failures")


def test_the_charts_figures_follow_from_the_results(store, tuner):
    add_round(store, COMMON, {"direct": 40.0, "implicit-gemm": 20.0, "winograd": 30.0})
    page = tuner("report", "--format", "html").out
    (device,) = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["devices"]
    (layer,) = device["layers"]
    operations, size_bytes = 2 * 56 * 56 * 64 * 64 * 9, 4 * (2 * 56 * 56 * 64 + 64 * 64 * 9)
    assert layer["intensity"] == pytest.approx(operations / size_bytes, rel=1e-3)
    assert device["roof"] == pytest.approx(
        {"gflops": operations / 20e3, "gbPerS": size_bytes / 20e3}, rel=1e-3
    )
    assert layer["acl"]["acl-2021"] == ["winograd", 1.5]


def test_other_formats_do_not_load_plotly(planted_db):
    command = [sys.executable, "-X", "importtime", "-m", "tuner", "report", "--db", planted_db]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "tuner.reports.text.sections" in imports
    assert "plotly" not in imports
