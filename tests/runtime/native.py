"""Compiling C for the tests, and giving it the OpenCL that pyopencl has."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import psutil
import pytest

from tuner.device.discovery.self_test import choose_device, self_test
from tuner.device.opencl.platforms import devices
from tuner.runtime.sources import FOLDER

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
SANITIZED = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def needed(tool, package):
    path = shutil.which(tool, path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")
    return path or pytest.skip(f"{tool} is not installed (the package {package})")


def compiled(source, program, *options, compiler="cc"):
    command = [compiler, *STRICT, *options, f"-I{FOLDER}", source, "-o", program, "-ldl"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return program


@cache
def quick_cpu():
    """Intel's runtime where it is installed, since it builds in a fraction of PoCL's time."""
    intel = any("intel" in one.target.platform.lower() and one.target.kind == "cpu" for one in devices())
    return choose_device("Intel(R) OpenCL" if intel else "cpu")


@cache
def cpu_runtimes():
    """Leaves out a PoCL whose LLVM is older than the CPU. Any other fault must fail the tests."""
    cpus = [one for one in devices() if one.target.kind == "cpu"]
    return [one for one in cpus if "unknown target CPU" not in (self_test(one) or "")]


def opencl_environment():
    """The machine may have no OpenCL but what came with the Python packages."""
    devices()
    loader = next(one.path for one in psutil.Process().memory_maps() if "/libOpenCL" in one.path)
    known = {name: value for name, value in os.environ.items() if name.startswith(("OCL_", "PYOPENCL_HOME"))}
    return known | {"TUNER_OPENCL_LIBRARY": loader, "LD_LIBRARY_PATH": str(Path(loader).parent)}
