"""A slowed device spoils no stored time. The kernels run, but every time here is made up."""

import json
import shutil
from types import SimpleNamespace

import pytest

from tests.sweep.test_check import LAYER, dump, edit, finalists
from tuner import Table, tune
from tuner.db.store import Store
from tuner.errors import Status
from tuner.kernels.core.outcome import Outcome
from tuner.sweep import peak_rates
from tuner.sweep.finals.rounds import Finals

pytestmark = pytest.mark.slow
GOOD_US = 2000.0
OLD_DRIVER = "UPDATE devices SET driver = 'old', target = json_set(target, '$.driver', 'old')"
OLD_KERNELS = "UPDATE trials SET plan_hash = 'old' || plan_hash, code_hash = 'old'"


def made_up(patch):
    """The device takes `slowdown` times its usual time for anything, and our kernels `own` times that."""
    state = SimpleNamespace(slowdown=1.0, own=1.0, probes_us=[])

    def finals(_, trials, *__):
        time_us = GOOD_US * state.slowdown * state.own
        return [Outcome(status=Status.OK, time_us=time_us, spread_us=1.0) for _ in trials]

    def probes(_, plans, next_up=()):
        state.probes_us = [(1 + plan.operations / 1e6) * state.slowdown for plan in plans]
        return state.probes_us

    patch.setattr(Finals, "_time", finals)
    patch.setattr(peak_rates, "_times_us", probes)
    return state


def sweep(db, trials=1):
    tune([LAYER], trials=trials, methods=["direct"], sampler="random", db=db, device="cpu", cooldown=0)
    return db


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        made_up(patch)
        return sweep(tmp_path_factory.mktemp("swept") / "tuner.db")


@pytest.fixture
def db(swept, tmp_path):
    return shutil.copy(swept, tmp_path / "tuner.db")


@pytest.fixture
def device(monkeypatch):
    return made_up(monkeypatch)


@pytest.fixture
def update(tuner, db):
    def update(*flags, code=1):
        done = tuner("check", "--update", "--cooldown=0", "--jobs=1", "--format=json", *flags, code=code)
        return " ".join(json.loads(done.out)["notes"])

    return update


def stored_us(db):
    return Table.from_db(db).lookup(LAYER).time_us


def test_the_same_plans_keep_their_times_whatever_slowdown_is_allowed(update, db, device):
    device.own = 3  # the probe would notice nothing
    notes = update("--max-slowdown=9", code=0)
    assert notes.startswith("Slower times were not stored for 1 layer (body): the kernels and the driver")
    assert stored_us(db) == GOOD_US
    device.own = 0.5
    assert update(code=0).startswith("Stored today's results for 1 layer")
    assert stored_us(db) == GOOD_US / 2


@pytest.mark.parametrize("change", [OLD_DRIVER, OLD_KERNELS])
def test_after_a_change_a_slowed_moment_is_not_stored_and_a_lasting_slowdown_is(update, db, device, change):
    edit(db, change)
    before, device.slowdown, device.own = dump(db), 2, 3
    assert update().startswith("Nothing was stored for 1 layer (body): the device is also slower")
    assert dump(db) == before
    assert device.probes_us[0] / device.slowdown > GOOD_US
    device.slowdown = 1
    assert update().startswith("Stored today's results for 1 layer")
    assert stored_us(db) == 3 * GOOD_US


@pytest.mark.parametrize("changes", [[], [OLD_DRIVER]])
def test_a_wrong_result_is_stored_even_then(update, db, device, monkeypatch, changes):
    edit(db, *changes)
    device.slowdown = 3
    monkeypatch.setattr(Finals, "_verify", lambda *_: Outcome(status=Status.INACCURATE, error=0.01))
    assert "What broke was stored" in update()
    assert [one.outcome.status for one in finalists(db)] == [Status.INACCURATE]
    assert LAYER not in Table.from_db(db).measured
    with Store(db) as store:
        assert bool(store.peak_rates(store.targets()[0])) == (not changes)


def test_peak_rates_are_never_lowered(update, db, device):
    edit(db, "UPDATE devices SET ceilings = json_set(ceilings, '$.memory_gb_s', 1e-9)")
    with Store(db) as store:
        (target,) = store.targets()
        before, device.slowdown = store.peak_rates(target), 3
        update()
        after = store.peak_rates(target)
    assert after.pop("memory_gb_s") > before.pop("memory_gb_s")
    assert after == before


def test_a_later_sweep_keeps_the_times_of_the_same_plans(db, device):
    (first,) = finalists(db)
    edit(db, "UPDATE trials SET time_us = 1e7")  # so that a new trial earns new finals
    device.slowdown = 3
    with pytest.warns(UserWarning, match="keep their earlier times"):
        sweep(db, trials=2)
    times_us = {one.trial.uuid == first.trial.uuid: one.outcome.time_us for one in finalists(db)}
    assert times_us == {True: GOOD_US, False: 3 * GOOD_US}
