"""The OpenCL devices of this machine."""

import ctypes
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import psutil
import pyopencl as cl

from tuner.device.driver import describe
from tuner.device.listing import Device, position_of, usable_cores
from tuner.device.opencl import LIBRARY_VARIABLE, named_library
from tuner.errors import DeviceError

_LISTING = threading.Lock()  # a driver that one thread is starting may show another no device
_started = _forked = False


def use_opencl() -> None:
    """Call it before OpenCL, and before any lock, which a thread may have held during a fork."""
    global _started
    if _forked:
        raise DeviceError(
            "this process was forked after OpenCL had started, and a driver's threads do not survive a fork; "
            "start it with multiprocessing's 'spawn' method, or fork before OpenCL is first used"
        )
    _started = True


def _note_fork() -> None:
    global _forked
    _forked = _started
    with suppress(OSError):  # the program may have started OpenCL through its own pyopencl calls
        _forked = _started or b"/libpocl" in Path("/proc/self/maps").read_bytes()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def devices() -> dict[Device, cl.Device]:
    """Returns each device once, although a platform can be listed twice."""
    use_opencl()
    with _LISTING:
        return _devices()


@cache
def _devices() -> dict[Device, cl.Device]:
    found: dict[Device, cl.Device] = {}
    for platform in _platforms():
        with suppress(cl.Error):
            for index, device in enumerate(platform.get_devices()):
                found.setdefault(Device(describe(device), _unit(device, index)), device)
    return found


def _platforms() -> list[cl.Platform]:
    """On Windows, Intel's runtime is asked directly. The loader ignores an administrator's variables."""
    listed: list[cl.Platform] = []
    with suppress(cl.Error):  # no platform at all is an error in OpenCL
        listed += cl.get_platforms()
    if sys.platform == "win32" and (library := _intel_file("intelocl64.dll")):
        with suppress(OSError):
            ctypes.CDLL(str(Path(library).with_name("tbb12.dll")))  # it looks for that only on the PATH
            handle = ctypes.c_void_p()
            ctypes.CDLL(library).clGetPlatformIDs(1, ctypes.byref(handle), None)
            listed += [cl.Platform.from_int_ptr(handle.value)] if handle.value else []
    return listed


def opencl_library() -> str | None:
    """Returns the file through which pyopencl finds devices. A process started after this finds the same."""
    wanted = Path(os.environ[LIBRARY_VARIABLE]).resolve().name if named_library() else "libOpenCL"
    mapped = (one.path for one in psutil.Process().memory_maps())
    return next((path for path in mapped if Path(path).name.startswith(wanted)), None)


def _unit(device: cl.Device, index: int) -> str:
    """Returns the physical thing that does the work."""
    extensions = device.extensions.split()
    if device.type & cl.device_type.CPU:
        return "cpu:" + ",".join(map(str, usable_cores()))
    with suppress(cl.Error):
        if "cl_nv_device_attribute_query" in extensions:
            return f"pci:{device.pci_domain_id_nv:04x}:{device.pci_bus_id_nv:02x}:{device.pci_slot_id_nv:02x}"
        if "cl_amd_device_attribute_query" in extensions:
            return f"pci:0000:{device.topology_amd.bus & 0xFF:02x}:{device.topology_amd.device:02x}"
    return f"{device.name.strip()}:{index}"


def _intel_file(name: str) -> str | None:
    """Intel's wheel registers itself nowhere that the OpenCL loader looks."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("intel-opencl-rt") or ():
            if file.name == name:
                return os.path.realpath(file.locate())
    return None


# This is done at once, since the program may open its own queue before it uses us.
if _intel := _intel_file("libintelocl.so"):
    os.environ.setdefault("OCL_ICD_FILENAMES", _intel)


def listed_as(handle: cl.Device) -> Device:
    """Returns the device as another process can find it. A part of a device stands for the whole."""
    listed = {one: device for device, one in devices().items()}
    if handle in listed:
        return listed[handle]
    with suppress(cl.Error):
        if handle.parent_device:
            return listed_as(handle.parent_device)
    target = describe(handle)  # of a platform that is listed twice
    return next(device for device in devices() if device.target == target)


def handle_of(device: Device) -> cl.Device:
    return list(devices().values())[position_of(device, devices())]
