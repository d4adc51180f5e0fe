"""What the runner's replies mean: the same devices and faults as through pyopencl."""

from typing import Any, NoReturn

import pyopencl as cl

from tuner.device.address import Remote
from tuner.device.listing import Device, remedy
from tuner.device.opencl.executor import error_status
from tuner.errors import DeviceError, Fault, Status, TunerError
from tuner.kernels.core.target import Target
from tuner.kernels.probes.features import claimed
from tuner.process.child import death
from tuner.runtime.wire import Failure, Frame, Reply


def listed_devices(reply: Frame, remote: Remote) -> list[Device]:
    """In the runner's order, which repeats a device whose platform is listed twice."""
    found = []
    while reply.more:
        (index,) = reply.take("I")
        target = _target(reply)
        unit = "cpu" if target.kind == "cpu" else f"{target.name}:{index}"
        found.append(Device(target, f"{remote.address.machine}/{unit}", remote))
    if not found:
        raise DeviceError(f"{remote.address} has no OpenCL device. {remedy(remote=remote)}")
    return found


def _target(reply: Frame) -> Target:
    platform, name, vendor, driver, extensions = (reply.take_text() for _ in range(5))
    nvidia_major, kind, units, group, local, memory, buffer, images, *size, vector = reply.take("I10Q")
    kinds = {cl.device_type.GPU: "gpu", cl.device_type.CPU: "cpu"}
    return Target(
        name=name,
        vendor=vendor,
        driver=driver,
        platform=platform,
        kind=kinds.get(kind & ~cl.device_type.DEFAULT, "other"),
        compute_units=units,
        max_work_group_size=group,
        max_work_item_sizes=reply.take(f"{reply.take('I')[0]}Q"),
        local_memory_bytes=local,
        global_memory_bytes=memory,
        max_buffer_bytes=buffer,
        vector_width=vector,
        half_math="cl_khr_fp16" in extensions.split(),
        max_image_size=tuple(size) if images else (0, 0),
        features=claimed(extensions.split(), nvidia_major),
    )


def raise_failure(reply: Frame, remote: Remote, late: TunerError) -> NoReturn:
    """Fault for what a configuration can cause, and DeviceError for the rest."""
    if reply.kind is Reply.LATE:
        raise late
    if reply.kind is Reply.DIED:
        raise death(reply.take("I")[0], reply.take_text(), " ".join(reply.take_text().split()))
    (failure, code), message = reply.take("Ii"), reply.take_text()
    if failure == Failure.OPENCL_ERROR:
        codes: Any = cl.status_code  # its stubs take `to_string` for one of the codes
        routine, name = message.partition(" ")[0], codes.to_string(code, "<unknown error %d>")
        raise Fault(error_status(code, routine), f"{routine} failed: {name}")
    if failure == Failure.BUILD_ERROR:
        raise Fault(Status.BUILD_ERROR, message)
    if failure == Failure.OUT_OF_MEMORY:
        raise Fault(Status.OUT_OF_MEMORY, message)
    advice = {
        Failure.NO_OPENCL: f". {remedy(remote=remote)}",
        Failure.FILE_ERROR: ". Make room there, or set TUNER_CACHE there to a folder that has some",
    }
    raise DeviceError(f"on {remote.address}, {message}{advice.get(failure, '')}")
