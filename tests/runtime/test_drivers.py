"""C must open the very device that Python chose, however many runtimes are installed."""

from dataclasses import replace

import pytest

from tests.runtime.native import cpu_runtimes, quick_cpu
from tests.runtime.test_runtime import entry, lay_out
from tuner import Layer
from tuner.runtime.bundle import bundle_bytes

pytestmark = pytest.mark.slow


def test_the_harness_finds_each_runtime_by_its_driver_and_never_by_its_name_alone(harness, tmp_path):
    for target in (one.target for one in cpu_runtimes()):
        entries = [entry(Layer(6, 6, 4, 4, 3), "gemm", target=target)]
        lay_out(tmp_path, entries)
        (tmp_path / "plans.bin").write_bytes(bundle_bytes(target, entries))
        harness("run", tmp_path, target)
        (tmp_path / "0.output").unlink()
    with pytest.raises(AssertionError, match="no such device"):
        harness("run", tmp_path, replace(quick_cpu().target, driver="another"))
