"""Why a board whose kernel has a Mali or an Adreno shows no OpenCL GPU."""

import os
from pathlib import Path

from tuner.device.opencl import LIBRARY_VARIABLE

# Linux's open drivers, and Mesa's names for them.
_OPEN_DRIVERS = {"panfrost": "panfrost", "panthor": "panfrost", "adreno": "freedreno"}
# The device files of the vendors' drivers, and the names that their OpenCL libraries go by.
_VENDOR_DRIVERS = {"dev/mali0": ("libmali*.so*", "libGLES_mali.so"), "dev/kgsl-3d0": ("libOpenCL*.so*",)}
_LIBRARY_FOLDERS = ("usr/lib/*-linux-gnu*", "usr/lib64", "usr/lib", "vendor/lib64", "vendor/lib64/egl")


def missing_gpu_cause(root: Path = Path("/")) -> str | None:
    """Returns None on a machine with no sign of such a GPU."""
    for node, patterns in _VENDOR_DRIVERS.items():
        if (root / node).exists():
            return _vendor_cause(root, root / node, patterns)
    for driver, mesa_name in _OPEN_DRIVERS.items():
        # A driver's folder links to each device that it has taken.
        if any(
            link.name != "module" and link.is_symlink()
            for link in root.glob(f"sys/bus/platform/drivers/{driver}/*")
        ):
            return _mesa_cause(root, mesa_name)
    return None


def _vendor_cause(root: Path, node: Path, patterns: tuple[str, ...]) -> str:
    if not os.access(node, os.R_OK | os.W_OK):
        return f"This user may not open {node}: join the group that owns it, and log in again."
    found = (
        path
        for folder in _LIBRARY_FOLDERS
        for name in patterns
        for path in sorted(root.glob(f"{folder}/{name}"))
    )
    start = f"There is a GPU at {node}, but"
    if named := os.environ.get(LIBRARY_VARIABLE):
        return f"{start} {LIBRARY_VARIABLE}={named} does not list it."
    if library := next(found, None):
        return f"{start} pyopencl's loader misses its driver: set {LIBRARY_VARIABLE}={library}"
    return f"{start} no OpenCL library for it: install the one from the board's vendor."


def _mesa_cause(root: Path, name: str) -> str:
    start = f"There is a GPU under Linux's open driver, which Mesa calls {name}."
    if not (root / "etc/OpenCL/vendors/rusticl.icd").exists():
        return f"{start} Run `sudo apt-get install mesa-opencl-icd`, and set RUSTICL_ENABLE={name}"
    if name not in os.environ.get("RUSTICL_ENABLE", ""):
        return f"{start} Mesa lists it only if you set RUSTICL_ENABLE={name}"
    return f"{start} Check that this user may open /dev/dri/renderD*, and that this Mesa knows the GPU."
