"""Several devices of one machine."""

import subprocess
import sys
from dataclasses import replace

import pytest

from tests.commands import TINY, tuner
from tests.db.synthetic import GPU
from tests.runtime.native import cpu_runtimes
from tuner import DeviceError, InputError, Table
from tuner.device.discovery import places
from tuner.device.discovery.places import Places
from tuner.device.discovery.self_test import list_devices
from tuner.device.listing import Device, strongest_first

pytestmark = pytest.mark.slow

CPU = replace(GPU, name="cores", kind="cpu")
MACHINE = {
    "first": Device(GPU, "pci:1"),
    "second": Device(GPU, "pci:2"),
    "broken": Device(replace(GPU, name="old GPU", compute_units=1), "pci:3"),
    "vendor": Device(CPU, "cpu:0"),
    "pocl": Device(replace(CPU, name="pthread", platform="Portable"), "cpu:0"),
    "simulator": Device(replace(GPU, name="Oclgrind", kind="other"), "x"),
}


@pytest.fixture
def made_up_machine(monkeypatch):
    monkeypatch.setattr(places, "list_devices", lambda *_: list(MACHINE.values()))
    monkeypatch.setattr(places, "with_proven_features", lambda device: device)
    monkeypatch.setattr(
        places, "self_test", lambda device: "it failed" if device == MACHINE["broken"] else None
    )


@pytest.mark.filterwarnings("ignore:passing over old GPU")
@pytest.mark.parametrize(
    ("texts", "here", "on_a_worker"),
    [
        (["all"], "first second vendor pocl", "first second vendor pocl"),
        (["gpu", "gpu"], "first second", "first second"),
        (["gpu", "0"], "first second", "first second"),
        (["pci:2", "cpu"], "second vendor", "second vendor"),
        (["pthread", "pthread"], "pocl", "pocl"),
        (["ALL", "oclgrind"], "first second vendor pocl simulator", "first second vendor pocl simulator"),
    ],
)
def test_which_devices_the_texts_mean(made_up_machine, texts, here, on_a_worker):
    assert Places(tuple(texts)).choose() == [MACHINE[name] for name in here.split()]
    assert set(places.on_a_worker(texts)) == {MACHINE[name] for name in on_a_worker.split()}


def test_pocl_gains_no_rank_from_cores_that_the_process_may_not_use():
    pocl = Device(replace(MACHINE["pocl"].target, compute_units=64), "cpu:0")
    assert strongest_first([pocl, MACHINE["vendor"]])[0] is MACHINE["vendor"]


def test_a_text_must_match_here_but_need_not_on_every_worker(made_up_machine):
    with pytest.raises(InputError, match="no device matches 'mali'"):
        Places(("gpu", "mali")).choose()
    assert places.on_a_worker(["mali", "cores"]) == [MACHINE["vendor"]]
    with pytest.warns(UserWarning, match="passing over old GPU"):
        assert places.on_a_worker([]) == [MACHINE["first"], MACHINE["second"]]
    with pytest.raises(DeviceError, match="no working device"):
        places.on_a_worker(["old"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"remote": "ssh:board", "scheduler": "127.0.0.1:1"}, "not both"),
        ({"scheduler": " "}, "takes an address"),
        ({"remote": ["ssh:board", "-oProxyCommand=x"]}, "--remote takes"),
        ({"device": [0]}, "is text"),
    ],
)
def test_options_that_make_no_sense(options, cause):
    with pytest.raises(InputError, match=cause):
        Places.of(**dict.fromkeys(("device", "remote", "runner", "scheduler")) | options)


def test_all_gives_a_table_for_each_kind(tmp_path):
    gpus = [device for device in list_devices() if device.target.kind not in ("cpu", "other")]
    names = [device.target.name for device in gpus + cpu_runtimes()]
    if len(set(names)) < 2:
        pytest.skip("it needs two devices that work; the `intel` extra adds one")
    done = tuner("sweep", TINY, "--device=all", "--method=direct", "--trials=1", "--cooldown=0", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("1 of 1 layer with a winner") == len(set(names))
    assert [len(Table.from_db(tmp_path / "tuner.db", name).measured) for name in names] == [1] * len(names)


def test_one_device_needs_neither_extra_and_the_extras_are_named(tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["dask", "distributed", "psycopg"]))
from tuner import InputError, Layer, tune
options = dict(layers=[Layer(6, 6, 4, 4, 3, padding=1)], trials=1, methods="direct", device="cpu", cooldown=0)
print(len(tune(**options).measured))
for more in ({"scheduler": "127.0.0.1:1"}, {"db": "postgresql://127.0.0.1:1/x"}):
    try:
        tune(**options, **more)
    except InputError as error:
        print(error)
"""
    measured, farm, postgres = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    ).splitlines()
    assert measured == "1"
    assert "`farm` extra" in farm
    assert "`postgres` extra" in postgres
