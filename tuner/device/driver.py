"""What an OpenCL driver's answers mean, whether pyopencl or the runner passes them on."""

import re
from typing import Any

from tuner.errors import Status
from tuner.kernels.core.target import Target
from tuner.kernels.matmul.feature import Claims
from tuner.kernels.probes.features import claimed

_DEFAULT_TYPE, _KINDS = 1, {2: "cpu", 4: "gpu"}  # the bits of CL_DEVICE_TYPE. Oclgrind claims all at once.
_OUT_OF_RESOURCES = -5
_ERRORS = {
    -2: ("DEVICE_NOT_AVAILABLE", Status.CONTEXT_LOST),
    -4: ("MEM_OBJECT_ALLOCATION_FAILURE", Status.OUT_OF_MEMORY),
    _OUT_OF_RESOURCES: ("OUT_OF_RESOURCES", Status.CONTEXT_LOST),
    -6: ("OUT_OF_HOST_MEMORY", Status.OUT_OF_MEMORY),
    -14: ("EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST", Status.CONTEXT_LOST),
    -34: ("INVALID_CONTEXT", Status.CONTEXT_LOST),
    -36: ("INVALID_COMMAND_QUEUE", Status.CONTEXT_LOST),
    -54: ("INVALID_WORK_GROUP_SIZE", Status.LAUNCH_REFUSED),
    -55: ("INVALID_WORK_ITEM_SIZE", Status.LAUNCH_REFUSED),
    -61: ("INVALID_BUFFER_SIZE", Status.OUT_OF_MEMORY),
    -9999: ("<unknown error -9999>", Status.CONTEXT_LOST),  # NVIDIA's code for an illegal access
}


def explain_error(code: int, routine: str) -> tuple[str, Status]:
    """Returns the name of an OpenCL routine's error code, and the status that a sweep stores for it."""
    name, status = _ERRORS.get(code, (f"<unknown error {code}>", Status.LAUNCH_REFUSED))
    too_many_registers = code == _OUT_OF_RESOURCES and "NDRange" in routine
    return name, Status.LAUNCH_REFUSED if too_many_registers else status


def describe(device: Any) -> Target:
    """`device` is one of pyopencl's, or has the same attributes."""
    extensions, image_size = device.extensions.split(), (0, 0)
    if device.image_support:
        image_size = device.image2d_max_width, device.image2d_max_height
    # Older Adrenos share one name, and give their model in the version. The C runtime does the same.
    name, model = device.name.strip(), re.search(r"Adreno\(TM\)( .+)", device.version.strip())
    return Target(
        name=name + model[1] if name == "QUALCOMM Adreno(TM)" and model else name,
        vendor=device.vendor.strip(),
        driver=device.driver_version.strip(),
        platform=device.platform.name.strip(),
        kind=_KINDS.get(device.type & ~_DEFAULT_TYPE, "other"),
        compute_units=device.max_compute_units,
        max_work_group_size=device.max_work_group_size,
        max_work_item_sizes=tuple(device.max_work_item_sizes),
        local_memory_bytes=device.local_mem_size,
        global_memory_bytes=device.global_mem_size,
        max_buffer_bytes=device.max_mem_alloc_size,
        vector_width=device.native_vector_width_float,
        half_math="cl_khr_fp16" in extensions,
        max_image_size=image_size,
        features=claimed(_claims(device)),
    )


def _claims(device: Any) -> Claims:
    claims = Claims(device.extensions.split(), name=device.name.strip())
    if "cl_nv_device_attribute_query" in claims.extensions:
        return claims._replace(
            nvidia=10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
        )
    return claims
