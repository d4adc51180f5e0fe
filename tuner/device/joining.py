"""Joins a plan's launches, from the PTX that the program cache has of its kernels."""

from tuner.device.cache import ProgramCache
from tuner.device.listing import Device
from tuner.kernels.core.plan import Plan
from tuner.kernels.steps.joining import can_join, joined


def joins_launches(device: Device) -> bool:
    """A remote device keeps its programs to itself."""
    return can_join(device.target) and not device.remote


def joined_launches(plan: Plan, device: Device) -> Plan | None:
    """The plan's programs must have been built. One that has left the cache keeps its own launch."""
    if not joins_launches(device):
        return None
    cache = ProgramCache(device.target)
    return joined(plan, device.target, lambda program: (cache.get(program) or b"").decode(errors="replace"))
