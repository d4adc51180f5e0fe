"""Sweeps on a real Dask scheduler and real workers on loopback, with the CPU runtime behind them."""

import gc
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from benchmarks.loopback import Loopback
from tests.commands import TUNER
from tests.postgres import free_port, query
from tests.sweep.test_interruptions import alive, until
from tests.sweep.test_steps import QUICKLY, residual
from tuner import InputError, Layer, Table, tune
from tuner.db.store import Store
from tuner.device.discovery.places import Places
from tuner.device.listing import usable_cores
from tuner.tuning import open_devices

pytestmark = pytest.mark.slow
dask = pytest.importorskip("dask", reason="the `farm` extra is not installed")
ROOT = Path(__file__).parents[2]
LAYER = Layer(6, 6, 4, 4, 3, padding=1)
two_cores = pytest.mark.skipif(
    not shutil.which("taskset") or len(usable_cores()) < 2,
    reason="each worker is pinned to a core of its own",
)


@pytest.fixture
def without_tuner(tmp_path):
    """An environment in which the package cannot be imported."""
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare" / "tuner.py").touch()
    return {"PYTHONPATH": str(tmp_path / "bare")}


@pytest.fixture
def cluster(tmp_path, without_tuner):
    with Loopback(tmp_path, environment=without_tuner) as started:
        yield started


def copy_of_the_package(folder):
    shutil.copytree(ROOT / "tuner", folder / "tuner", ignore=shutil.ignore_patterns("__pycache__"))
    return folder / "tuner"


@two_cores
def test_a_worker_is_killed_another_joins_and_the_table_is_whole(cluster, postgres, tmp_path):
    url, cores = postgres.new_database(), usable_cores()
    doomed, survivor = cluster.worker("doomed", core=cores[0]), cluster.worker("survivor", core=cores[1])
    with (copy_of_the_package(tmp_path / "site") / "kernels/include/common.cl").open("a") as kernel:
        kernel.write("#define EDITED\n")
    cluster.worker("edited", environment={"PYTHONPATH": str(tmp_path / "site")})
    sources = [f"mb1ic4ih{size}oc4kh3ph1" for size in (6, 7, 8, 9)]
    options = ["--scheduler", cluster.address, "--db", url, "--device=cpu", "--method=direct", "--cooldown=0"]
    command = [*TUNER, "sweep", *sources, *options, "--trials=5"]

    def stored():
        with suppress(Exception):  # the schema is not there yet
            return query(url, "SELECT uuid, problem_id, params, unit, status FROM trials ORDER BY id")
        return []

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as sweep:
        until(lambda: sweep.poll() is not None or f"cpu:{cores[0]}" in {row[3] for row in stored()})
        before, orphans = stored(), psutil.Process(doomed.pid).children(recursive=True)
        doomed.kill()
        cluster.worker("late", core=cores[0])
        out, err = sweep.communicate(timeout=300)
    assert sweep.returncode == 0, err
    assert "4 of 4 layers with a winner" in out
    assert "worker edited" in next(line for line in err.splitlines() if "other kernel code" in line)
    assert "worker doomed" in next(line for line in err.splitlines() if "is lost" in line)
    assert "worker late" in err
    assert "s3cret" not in out + err

    after = stored()
    assert 0 < len(before) < len(after)
    assert after[: len(before)] == before
    assert len({(layer, params) for _, layer, params, *_ in after}) == len(after) == 20
    assert {status for *_, status in after} == {"ok"}
    assert query(url, "SELECT DISTINCT count(DISTINCT unit) FROM finalists GROUP BY round_id") == [(1,)]
    assert len(Table.from_db(url).measured) == 4
    until(lambda: not any(map(alive, [*orphans, *psutil.Process(survivor.pid).children(recursive=True)])))


@two_cores
def test_a_bad_kernel_kills_no_worker_and_a_slow_board_is_flagged(cluster, tmp_path):
    (tmp_path / "unwell").mkdir()  # every Python of these workers sabotages the kernels as it starts
    (tmp_path / "unwell" / "sitecustomize.py").write_text("import tests.farm.unwell")
    here = {"PYTHONPATH": f"{ROOT}:{tmp_path / 'unwell'}"}
    workers = [
        cluster.worker("sound", core=usable_cores()[0], environment=here),
        cluster.worker("hot", core=usable_cores()[1], environment=here | {"SLUGGISH": "1"}),
    ]
    crashing, db = Layer(5, 6, 4, 4, 3, padding=1), tmp_path / "a.db"
    with pytest.warns(UserWarning, match="worker hot .* times as long as identical devices"):
        table = tune(
            [crashing, LAYER],
            trials=2,
            methods="direct",
            device="cpu",
            scheduler=cluster.address,
            db=db,
            cooldown=0,
        )
    assert set(table.measured) == {crashing, LAYER}
    with Store(db) as store:
        assert [one.outcome.status for one in store.trials(table.target, crashing, "direct")] == [
            "crash",
            "ok",
        ]
        assert store.peak_rates(table.target)["f32"] > 0
    assert [worker.poll() for worker in workers] == [None, None]


def test_a_killed_sweep_frees_its_workers_and_a_lost_scheduler_is_an_error(cluster, tmp_path):
    worker, db = psutil.Process(cluster.worker("only").pid), tmp_path / "a.db"
    command = [*TUNER, "sweep", "mb1ic4ih6oc4kh3ph1", "--scheduler", cluster.address, "--db", db, "--time=1h"]
    for victim in ("sweep", "scheduler"):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as sweep:
            assert "Tuning on" in sweep.stderr.readline()
            until(lambda: len(worker.children(recursive=True)) > len(worker.children()))
            children = worker.children(recursive=True)
            (sweep if victim == "sweep" else cluster.scheduler).kill()
            err = sweep.communicate(timeout=120)[1]
        until(lambda children=children: not any(map(alive, children)))
    assert (sweep.returncode, "Traceback" in err) == (1, False), err
    assert f"error: the scheduler {cluster.address} was lost" in err


def test_a_cluster_with_no_usable_device_gets_each_workers_cause(
    cluster, tmp_path, without_tuner, monkeypatch
):
    monkeypatch.setattr("tuner.farm.cluster.WORKER_WAIT_S", 1)
    options = {"scheduler": cluster.address, "device": "abacus", "db": tmp_path / "a.db"}
    with pytest.raises(InputError, match="no usable device: it has no worker"):
        tune([LAYER], **options)
    cluster.worker("bare", environment=without_tuner)
    cluster.worker("plain")
    with pytest.raises(InputError, match="no usable device") as caught:
        tune([LAYER], **options)
    assert caught.match(r"worker bare \S+ is refused: this release of tuner is not installed")
    assert caught.match(r"worker plain \S+ is refused: no device matches 'abacus'")
    assert not (tmp_path / "a.db").exists()


def test_a_scheduler_that_cannot_be_reached(tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.farm.cluster.CONNECT_S", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        ports = free_port(), mute.getsockname()[1]
        for address in (
            *(f"tcp://127.0.0.1:{port}" for port in ports),
            "pigeon://127.0.0.1:1",
            "127.0.0.1:port",
        ):
            with pytest.raises(InputError, match=f"the scheduler {address} cannot be reached: .") as caught:
                tune([LAYER], scheduler=address, db=tmp_path / "a.db")
            assert "\n" not in str(caught.value)
    assert list(tmp_path.iterdir()) == []


def test_a_client_that_could_not_connect_is_not_left_to_the_garbage_collector():
    import distributed

    for address in ("pigeon://127.0.0.1:1", "127.0.0.1:port", f"tls://127.0.0.1:{free_port()}"):
        with pytest.raises(InputError) as _keeps_the_client, open_devices(Places(scheduler=address)):
            pass
        clients = [one for one in gc.get_objects() if issubclass(type(one), distributed.Client)]
        assert {one.status for one in clients if one._start_arg == address} == {"closed"}


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_dasks_tls_settings_are_honoured(tmp_path, monkeypatch):
    certificate, key = str(tmp_path / "farm.pem"), str(tmp_path / "farm.key")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=farm"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    flags = [
        f"--tls-ca-file={certificate}",
        f"--tls-cert={certificate}",
        f"--tls-key={key}",
        "--protocol=tls",
    ]
    settings = {"ca-file": certificate, "client.cert": certificate, "client.key": key}
    with Loopback(tmp_path, *flags) as cluster:
        assert cluster.address.startswith("tls://")
        cluster.worker("guarded", *flags)
        places = Places(("cpu",), scheduler=cluster.address)
        with pytest.raises(InputError, match=r"cannot be reached: .*TLS"), open_devices(places):
            pass
        with (
            dask.config.set({f"distributed.comm.tls.{name}": value for name, value in settings.items()}),
            open_devices(places) as found,
        ):
            assert [target.kind for target in found.targets] == ["cpu"]


def test_a_worker_tunes_a_half_model_in_both_types_and_times_it_whole(cluster, tmp_path, tuner, monkeypatch):
    monkeypatch.setattr("tuner.sweep.models._MOST_S", 1.0)
    cluster.worker("only")
    residual(tmp_path)
    done = tuner("sweep", "net.onnx", "--dtype=f16", "--scheduler", cluster.address, *QUICKLY, "--trials=1")
    assert "4 of 4 steps with a winner" in done.out
    table = Table.from_db("tuner.db")
    assert {step.layer.dtype for step in table.steps if step.layer} == {"f16", "f32"}
    assert [timing.after_us > 0 for timing in table.models.values()] == [True]
