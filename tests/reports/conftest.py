"""The HTML report is tested in headless Chromium."""

import math
import shutil

import pytest

from tests.db.synthetic import GPU, add_round, fill, outcome, trial
from tests.reports.pages import BROKEN, IMPORTED, LONG, NAME, NAMED, STALE, written
from tuner.db.records import Finalist, ImportedTime
from tuner.db.store import Store
from tuner.errors import Status
from tuner.kernels.choosing.conditions import OwnMethod
from tuner.kernels.core.network import Network, Skipped
from tuner.selection.derive import refit


@pytest.fixture(scope="module")
def tab():
    """Shared, since reading Plotly takes a browser longer than most tests do."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"]).new_page(
            offline=True
        )


@pytest.fixture(scope="module")
def four_devices(tmp_path_factory):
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
        page.set_viewport_size({"width": width, "height": 664 if width < 600 else 800})
        page.goto("about:blank")  # or a new address of the same file would keep the focus and the place
        page.goto(f"{path.as_uri()}#{address}", timeout=120_000)
        return page

    yield visit
    for name, listener in listeners.items():
        page.remove_listener(name, listener)
    assert events == []


@pytest.fixture
def without_charts(monkeypatch):
    monkeypatch.setattr("plotly.offline.get_plotlyjs", lambda: "")
