"""Building many programs at once, in child processes, since a driver builds one at a time."""

from collections.abc import Iterable
from concurrent.futures import wait

from tuner.device.cache import ProgramCache
from tuner.device.children.processes import DeviceProcesses, default_jobs
from tuner.device.listing import Device
from tuner.kernels.core.plan import Program

_PROGRAMS_A_JOB = 6  # fewer do not pay for starting a process and its context
_DEADLINE_S = 120


def prebuild(device: Device, programs: Iterable[Program]) -> None:
    """Leaves them in the cache. A build that fails here is met again, and reported, when it is loaded."""
    cache = ProgramCache(device.target)
    missing = [program for program in dict.fromkeys(programs) if program not in cache]
    jobs = min(default_jobs(device), len(missing) // (_PROGRAMS_A_JOB // 2))
    if jobs > 1 and len(missing) >= 2 * _PROGRAMS_A_JOB:
        with DeviceProcesses(device, jobs, _DEADLINE_S) as processes:
            wait(processes.build_programs(missing))
