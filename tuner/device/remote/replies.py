"""What the runner's replies mean: the same devices and faults as through pyopencl."""

from types import SimpleNamespace
from typing import NoReturn

from tuner.device.address import RemoteMachine
from tuner.device.driver import describe, explain_error
from tuner.device.listing import Device, remedy
from tuner.errors import DeviceError, Fault, Status, TunerError
from tuner.kernels.core.target import Target
from tuner.process.start import death
from tuner.runtime.wire import Frame, Reply, RuntimeStatus

# pyopencl's names for the properties that `describe_device` in runner/devices.c sends, in its order.
_TEXTS = ("name", "version", "vendor", "driver_version", "extensions")
_NUMBERS = (
    "compute_capability_major_nv compute_capability_minor_nv "
    "type max_compute_units max_work_group_size local_mem_size global_mem_size "
    "max_mem_alloc_size image_support image2d_max_width image2d_max_height native_vector_width_float"
)


def listed_devices(reply: Frame, remote: RemoteMachine) -> list[Device]:
    """Keeps the runner's order, which repeats a device whose platform is listed twice."""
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
    platform, texts = SimpleNamespace(name=reply.take_text()), {name: reply.take_text() for name in _TEXTS}
    numbers = dict(zip(_NUMBERS.split(), reply.take("2I10Q"), strict=True))
    sizes = reply.take(f"{reply.take('I')[0]}Q")
    return describe(SimpleNamespace(platform=platform, max_work_item_sizes=sizes, **texts, **numbers))


def raise_failure(reply: Frame, remote: RemoteMachine, late: TunerError) -> NoReturn:
    """Raises Fault for what a configuration can cause, and DeviceError for the rest."""
    if reply.kind is Reply.LATE:
        raise late
    if reply.kind is Reply.DIED:
        raise death(reply.take("I")[0], reply.take_text(), " ".join(reply.take_text().split()))
    (failure, code), message = reply.take("Ii"), reply.take_text()
    if failure == RuntimeStatus.OPENCL_ERROR:
        routine = message.partition(" ")[0]
        name, status = explain_error(code, routine)
        raise Fault(status, f"{routine} failed: {name}")
    if failure == RuntimeStatus.BUILD_ERROR:
        raise Fault(Status.BUILD_ERROR, message)
    if failure == RuntimeStatus.OUT_OF_MEMORY:
        raise Fault(Status.OUT_OF_MEMORY, message)
    advice = {
        RuntimeStatus.NO_OPENCL: f". {remedy(remote=remote)}",
        RuntimeStatus.FILE_ERROR: ". Make room there, or set TUNER_CACHE there to a folder that has some",
    }
    raise DeviceError(f"on {remote.address}, {message}{advice.get(failure, '')}")
