"""The executor that everything on one device shares in this process."""

import threading
from functools import cache

import pyopencl as cl

from tuner.device.listing import candidates
from tuner.device.opencl.executor import Executor
from tuner.device.opencl.platforms import devices, use_opencl
from tuner.errors import InputError
from tuner.table.table import Table

_OPENING = threading.Lock()  # without it, two threads could each open a queue for one device


def given_executor(
    device: str | int | cl.Device | None, queue: cl.CommandQueue | None, table: Table | None
) -> Executor:
    """Returns one for the user's own queue, or else the shared one."""
    if queue is None:
        return shared_executor(device, table)
    use_opencl()
    if device is not None:
        raise InputError("give a device or a queue, not both")
    if not isinstance(queue, cl.CommandQueue):
        raise InputError(f"`queue` must be a pyopencl CommandQueue, not {type(queue).__name__}")
    if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise InputError("the queue must run its commands in order")
    return Executor(queue)


def shared_executor(device: str | int | cl.Device | None, table: Table | None) -> Executor:
    """Of the devices that a text may mean, the one that the table is for comes first."""
    use_opencl()
    if not isinstance(device, cl.Device):
        listed = candidates(devices(), device)
        tuned = [one for one in listed if table and one.target.model == table.target.model]
        device = devices()[(tuned or listed)[0]]
    with _OPENING:
        return _open(device)


@cache
def _open(device: cl.Device) -> Executor:
    """Layers on one device share a queue, so that one's output buffer can be the next one's input."""
    return Executor.open(device)
