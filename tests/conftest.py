import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Workers share one program cache. Each has its own temporary folder, and so its own device locks."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNER_CACHE", str(shared / "cache"))
        patch.setenv("TMPDIR", str(base))
        patch.setenv("POCL_CACHE_DIR", str(base / "pocl"))
        patch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
        patch.delenv("TUNER_DB", raising=False)
        patch.setattr(tempfile, "tempdir", str(base))
        yield


@pytest.fixture(autouse=True)
def no_own_methods_left():
    """Each test starts as a new process would, with none of a user's methods loaded."""
    yield
    if registry := sys.modules.get("tuner.kernels.methods.registry"):
        registry._OWN.clear()


@pytest.fixture(autouse=True)
def verified_passes(monkeypatch):
    """The verifier runs on what the reader made, and after each pass."""
    from tuner.compiler import passes
    from tuner.compiler.verifier import faults

    def verified(graph, target, stages=passes.stages):
        assert list(faults(graph.steps)) == [], "after the reader"
        for name, steps in stages(graph, target):
            assert list(faults(steps)) == [], f"after {name}"
            yield name, steps

    monkeypatch.setattr(passes, "stages", verified)


@pytest.fixture(scope="session")
def cpu(own_folders):
    from tuner.device.discovery.self_test import choose_device

    return choose_device("cpu")


@pytest.fixture(scope="session")
def executor(cpu):
    from tuner.device.opencl.executor import Executor
    from tuner.device.opencl.platforms import devices

    return Executor.open(devices()[cpu], guarded=True)


@pytest.fixture(scope="session")
def postgres():
    from tests.postgres import running_server

    with running_server() as server:
        yield server


@pytest.fixture
def path(request, tmp_path):
    """Where the `tuner` fixture's commands look. Parametrised with "postgresql", a new database's URL."""
    if getattr(request, "param", "") == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return tmp_path / "tuner.db"


@pytest.fixture
def store(path):
    from tuner.db.store import Store

    with Store(path, create=True) as opened:
        yield opened


@pytest.fixture
def tuner(tmp_path, monkeypatch, capsys, recwarn):
    """Runs a command in a temporary folder, and expects `code` of it."""
    from tuner.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tuner.cli.models.profiling._RIVAL_S", 0)  # no test asks for a good time
    monkeypatch.setattr("tuner.cli.models.profiling.YARDSTICK_S", 0)
    monkeypatch.setattr("tuner.cli.models.checking._PATIENCE_S", 0)

    def run(*args, code=0):
        monkeypatch.setattr(sys, "argv", ["tuner", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == code, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture(scope="session")
def planted_db(tmp_path_factory):
    """80 layers with synthetic times that follow `planted_times`. Tests only read it."""
    from tests.db.synthetic import GPU, fill
    from tuner.db.store import Store
    from tuner.selection.derive import refit

    path = tmp_path_factory.mktemp("planted") / "tuner.db"
    with Store(path, create=True) as store:
        fill(store, 80)
        refit(store, GPU)
    return path


def shimmed(source, folder):
    """An environment whose OpenCL library is that file of tests/device, in front of the real one."""
    from tests.runtime.native import compiled, opencl_environment

    real = opencl_environment()
    loader = real["TUNER_OPENCL_LIBRARY"]
    options = ["-shared", "-fPIC", f'-DREAL="{loader}"', "-Wl,--no-as-needed", loader]
    shim = compiled(Path(__file__).parent / "device" / source, folder / "shim.so", *options)
    return real | {"TUNER_OPENCL_LIBRARY": str(shim)}


@pytest.fixture
def adreno(tmp_path):
    """An environment in which the CPU runtimes are Adrenos of a model."""
    environment = shimmed("adreno_shim.c", tmp_path) | {"ADRENO_CONTEXTS": str(tmp_path / "contexts")}
    return lambda model: environment | {"ADRENO": model}


@pytest.fixture
def miscompiler(tmp_path):
    """An environment whose driver puts `code` after `place`, in the programs that hold `mark`."""
    environment = shimmed("faulty_shim.c", tmp_path) | {"TUNER_CACHE": str(tmp_path / "cache")}
    return lambda mark, place, code: environment | {"FAULT_IF": mark, "FAULT_AT": place, "FAULT": code}
