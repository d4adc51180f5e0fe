"""Finds the user's ACL, and builds driver.cpp against it."""

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from tuner.device.cache import cache_folder
from tuner.errors import DeviceError, InputError

SOURCE = Path(__file__).with_name("driver.cpp")

_USUAL = ("ComputeLibrary", "~/ComputeLibrary", "/opt/ComputeLibrary", "/usr/local", "/usr")
_HEADER = "arm_compute/runtime/CL/CLScheduler.h"
_INCLUDES = (".", "include", "include/*")
_LIBRARIES = ("build", "build/*", "lib", "lib64", "lib/*")
_INSTALL = (
    "On Debian 13 or later: sudo apt-get install g++ libarm-compute-dev. Or build ACL with opencl=1, and "
    "name its folder with --library-path"
)


def compile_command(path: Path | None, source: Path) -> list[str]:
    """Returns the command without the output's name. $CXX, $CXXFLAGS and $LDFLAGS are honoured."""
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    roots = [Path(one).expanduser().absolute() for one in ([path] if path else _USUAL)]
    found = (
        (root, _first(root, _INCLUDES, _HEADER), _first(root, _LIBRARIES, "libarm_compute.so"))
        for root in roots
    )
    root, header, library = next((one for one in found if all(one)), (roots[0], None, None))
    lacking = [f"there is no Arm Compute Library in {', '.join(map(str, roots))}"] * (not library)
    lacking += [f"there is no C++ compiler ({compiler[0]})"] * (not shutil.which(compiler[0]))
    if lacking or not header or not library:
        raise InputError(f"{', and '.join(lacking)}. {_INSTALL}")
    parts = (one for one in ("arm_compute", "arm_compute_core") if library.with_name(f"lib{one}.so").exists())
    return [
        *compiler,
        *("-std=c++17", "-O1", "-w", "-DCL_TARGET_OPENCL_VERSION=300", f"-I{header.parents[3]}"),
        *("-idirafter", str(root / "include"), *shlex.split(os.environ.get("CXXFLAGS", "")), str(source)),
        *(str(library.with_name(f"lib{one}.so")) for one in parts),
        *("-Xlinker", "-rpath", "-Xlinker", str(library.parent), "-ldl"),
        *shlex.split(os.environ.get("LDFLAGS", "")),
    ]


def built_driver(path: Path | None) -> Path:
    """The driver is kept in the cache until its source, the command or the library changes."""
    command = compile_command(path, SOURCE)
    changed = [Path(word).stat().st_mtime_ns for word in command if word.endswith("libarm_compute.so")]
    digest = hashlib.sha256(repr((command, changed, SOURCE.read_bytes())).encode()).hexdigest()[:16]
    driver = cache_folder().absolute() / "acl" / f"driver-{digest}"
    if not driver.exists():
        driver.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=driver.parent) as folder:
            done = subprocess.run(
                [*command, "-o", f"{folder}/driver"],
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
            if done.returncode:
                errors = [line for line in done.stderr.splitlines() if "error" in line or "undefined" in line]
                raise DeviceError(
                    f"the program that drives ACL does not build: {' '.join(errors[:2])[:500]}. {_INSTALL}"
                )
            Path(folder, "driver").replace(driver)
    return driver


def _first(root: Path, folders: Iterable[str], name: str) -> Path | None:
    return next(
        (found for folder in folders for found in sorted(root.glob(f"{folder}/{name}".removeprefix("./")))),
        None,
    )
