"""Devices as data, and choosing among them."""

import os
import platform
import socket
from collections.abc import Iterable
from dataclasses import dataclass

import psutil

from tuner.device.address import RemoteMachine
from tuner.device.folders import full_folder
from tuner.errors import DeviceError, DeviceGone, InputError
from tuner.kernels.core.target import Target


@dataclass(frozen=True)
class Device:
    target: Target
    unit: str  # a PCI address, or a set of CPU cores; on another machine, it starts with that one's address
    remote: RemoteMachine | None = None
    command: tuple[str, ...] = ()  # that starts the program which drives `target.library` on it

    @property
    def host(self) -> str:
        """Returns the name of the machine that holds the device."""
        return self.remote.host if self.remote else socket.gethostname()


def position_of(device: Device, listed: Iterable[Device]) -> int:
    """Finds a device that another process listed, whose free memory may have changed since."""
    for position, one in enumerate(listed):
        if (one.target.identity, one.unit) == (device.target.identity, device.unit):
            return position
    raise DeviceGone(device.target.name, "the driver does not list it")


def usable_cores() -> list[int]:
    process = psutil.Process()
    return process.cpu_affinity() if hasattr(process, "cpu_affinity") else list(range(os.cpu_count() or 1))


def strongest_first(devices: Iterable[Device]) -> list[Device]:
    """Puts GPUs first, then CPU runtimes, then the rest, such as simulators."""

    def rank(device: Device) -> tuple[int, int, bool]:
        target = device.target
        lanes = {"nvidia": 128, "amd": 64, "intel": 8}.get(target.family, 32)  # of one compute unit
        pocl = "portable" in target.platform.lower()  # comes with the package; any other was chosen
        # PoCL counts every core, even those that the process may not use.
        usable = device.unit.count(",") + 1 if device.unit.startswith("cpu:") else target.compute_units
        return ("gpu", "cpu", "other").index(target.kind), -lanes * min(target.compute_units, usable), pocl

    return sorted(devices, key=rank)


def candidates(devices: Iterable[Device], text: str | int | None) -> list[Device]:
    """Returns what `text` may mean, strongest first: a number, or part of a name, vendor or platform."""
    ranked = strongest_first(devices)
    if not ranked:
        raise DeviceError(f"no OpenCL device was found. {remedy()}")
    if text is None:
        return ranked
    wanted = str(text).strip().lower()
    if wanted in map(str, range(len(ranked))):
        return [ranked[int(wanted)]]
    exact = [d for d in ranked if wanted in (d.target.name.lower(), d.target.kind, d.unit)]
    found = exact or [
        d for d in ranked if wanted in f"{d.target.name} {d.target.vendor} {d.target.platform}".lower()
    ]
    if not found or not isinstance(text, str):  # a number is never part of a name
        names = ", ".join(device.target.name for device in ranked)
        machine = ranked[0].remote.address if ranked[0].remote else "this machine"
        raise InputError(f"no device matches {text!r}; {machine} has: {names}")
    return found


def remedy(target: Target | None = None, failure: str = "", remote: RemoteMachine | None = None) -> str:
    """Returns what to do about a device that fails its self-test, or about having none."""
    pocl = target is not None and "portable" in target.platform.lower()
    if not remote and (full := full_folder(target)):
        return full
    if target and target.kind != "cpu":
        return "Reinstall or update its OpenCL driver, and check that this user may open the device."
    if pocl and ("linking" in failure.lower() or "ld" in failure.split()):
        return "PoCL needs a linker: sudo apt-get install binutils"
    if remote:
        return (
            "Install the GPU's OpenCL driver there. If its library is in an unusual place, write "
            "TUNER_OPENCL_LIBRARY=PATH in the file `environment` beside the runner."
        )
    if platform.machine() in ("x86_64", "AMD64"):
        fix = "pip install intel-opencl-rt intel-cmplr-lib-rt (the `intel` extra)"
    else:
        fix = "sudo apt-get install pocl-opencl-icd"
    return f"Install your GPU's OpenCL driver or, for the CPU: {fix}"
