"""What is particular to Mali and Adreno boards, on stand-ins for their files and their libraries."""

import json
import os

import pytest

from tests.commands import TINY, tuner
from tests.runtime.native import quick_cpu
from tuner.device.discovery.missing_gpu import missing_gpu_cause

RUSTICL = "etc/OpenCL/vendors/rusticl.icd"


@pytest.mark.parametrize(
    ("files", "variables", "words"),
    [
        (["sys/bus/platform/drivers/panthor/fb000000.gpu"], {}, "install mesa-opencl-icd"),
        (["sys/bus/platform/drivers/panfrost/gpu", RUSTICL], {}, "set RUSTICL_ENABLE=panfrost"),
        (["sys/bus/platform/drivers/adreno/gpu", RUSTICL], {"RUSTICL_ENABLE": "llvmpipe"}, "=freedreno"),
        (["sys/bus/platform/drivers/adreno/gpu", RUSTICL], {"RUSTICL_ENABLE": "freedreno"}, "may open"),
        (["dev/mali0"], {}, "no OpenCL library"),
        (["dev/mali0", "usr/lib/aarch64-linux-gnu/libmali-g610.so.1"], {}, "/libmali-g610.so.1"),
        (["dev/kgsl-3d0", "usr/lib/libOpenCL.so.1"], {}, "set TUNER_OPENCL_LIBRARY="),
        (["dev/kgsl-3d0"], {"TUNER_OPENCL_LIBRARY": "a.so"}, "=a.so does not list it"),
        (["sys/bus/platform/drivers/panfrost/module", RUSTICL], {}, None),
    ],
)
def test_a_missing_gpu_gets_its_likely_cause(tmp_path, monkeypatch, files, variables, words):
    for name in ("RUSTICL_ENABLE", "TUNER_OPENCL_LIBRARY"):
        monkeypatch.setenv(name, variables.get(name, ""))
    for path in (tmp_path / name for name in files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(tmp_path)
    cause = missing_gpu_cause(tmp_path)
    assert words in cause if words else cause is None


@pytest.mark.slow
def test_a_named_library_serves_local_sweeps_and_tells_adrenos_apart(adreno, tmp_path):
    options = ["--method=direct", "--trials=1", "--device", quick_cpu().target.platform]
    for model in ("640", "650"):
        done = tuner("sweep", TINY, *options, cwd=tmp_path, env=os.environ | adreno(model))
        assert done.returncode == 0, done.stderr
    devices = json.loads(tuner("report", "--format=json", cwd=tmp_path).stdout)["devices"]
    assert [one["label"] for one in devices] == ["QUALCOMM Adreno(TM) 640", "QUALCOMM Adreno(TM) 650"]
    missing = tuner("devices", env=os.environ | {"TUNER_OPENCL_LIBRARY": "nowhere.so"})
    assert (missing.returncode, missing.stderr.count("\n")) == (1, 1)
    assert "TUNER_OPENCL_LIBRARY" in missing.stderr
