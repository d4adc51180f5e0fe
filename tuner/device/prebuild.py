"""Building many programs at once, in child processes, since a driver builds one at a time."""

from collections.abc import Iterable
from concurrent.futures import wait

from tuner.device.opencl.cache import ProgramCache
from tuner.device.opencl.executor import Executor
from tuner.device.opencl.platforms import devices
from tuner.kernels.core.plan import Program

_PROGRAMS_A_JOB = 6  # fewer do not pay for starting a process and its context
_DEADLINE_S = 120


def prebuild(executor: Executor, programs: Iterable[Program]) -> None:
    """Leaves them in the cache. A build that fails here is met again, and reported, when it is loaded."""
    cache = ProgramCache(executor.target)
    missing = [program for program in dict.fromkeys(programs) if program not in cache]
    device = next((one for one in devices() if one.target == executor.target), None)
    if len(missing) < 2 * _PROGRAMS_A_JOB or not device:
        return
    from tuner.device.measure.processes import DeviceProcesses, default_jobs

    if (jobs := min(default_jobs(device), len(missing) // (_PROGRAMS_A_JOB // 2))) > 1:
        with DeviceProcesses(device, jobs, _DEADLINE_S) as processes:
            wait(processes.build_programs(missing))
