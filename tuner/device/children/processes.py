"""The child processes of one device: builders in parallel, and one that measures."""

import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Concatenate

import psutil

from tuner.closing import Closing
from tuner.device.cache import ProgramCache
from tuner.device.children.child import AnyChild, LocalChild, new_child
from tuner.device.folders import full_folder
from tuner.device.listing import Device, usable_cores
from tuner.device.measure.measurer import START_DEADLINE, Measurer
from tuner.device.measure.references import References
from tuner.errors import DeviceError, DeviceGone, Fault, Status
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.plan import Plan, Program
from tuner.process.child import Deadline, P, T

_BUILDER_BYTES = 600 << 20  # a compiler at its peak, with Python around it
_SWITCH_S = 0.0002
_MAX_REMOTE_JOBS = 4  # each has a connection of its own, and sshd turns away a crowd
# NVIDIA's driver shares its time among the contexts being made, so all that start together end together.
_OPENING_AT_ONCE = 3


def default_jobs(device: Device) -> int:
    """Returns as many builders as cores and memory allow. A GPU is timed meanwhile, which needs a core."""
    if remote := device.remote:
        cores, available_bytes, most = remote.cores, remote.available_bytes, _MAX_REMOTE_JOBS
    else:
        cores, available_bytes, most = len(usable_cores()), psutil.virtual_memory().available, 32
    spare = device.target.kind == "gpu"
    return max(1, min(cores - spare, available_bytes // 2 // _BUILDER_BYTES, most))


class DeviceProcesses(Closing):
    """Each child has a thread that talks to it. A child that faults is replaced."""

    def __init__(self, device: Device, jobs: int, deadline_s: float, folder: Path | None = None) -> None:
        """Its temporary files go below `folder`, if one is given."""
        self.device, self.jobs, self._deadline_s = device, jobs, deadline_s
        self._cache = ProgramCache(device.target)
        self._folder = tempfile.TemporaryDirectory(
            prefix="conv-tuner-", dir=folder, ignore_cleanup_errors=True
        )
        self.references = References(Path(self._folder.name))
        self._built_there: set[str] = set()  # digests, where the cache is on another machine
        self._builders = ThreadPoolExecutor(jobs, initializer=self._open_ahead)
        self._measurer = ThreadPoolExecutor(1)
        self._openings: list[Future[None]] = []  # of the builders
        self._may_open = threading.Semaphore(_OPENING_AT_ONCE if device.target.kind == "gpu" else jobs + 1)
        self._building: dict[str, Future[float]] = {}  # by digest
        self._children: dict[int, AnyChild] = {}  # by thread
        self._at_work: set[AnyChild] = set()  # the builders among them that have a program
        self._closing, self._closed = threading.Lock(), False
        # Else the search holds each call to a child back by several of Python's time slices.
        self._switch_s = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_S)
        self._measurer.submit(self._child)  # ahead of the builders

    def close(self) -> None:
        with self._closing:
            self._closed = True
            for child in list(self._children.values()):
                child.kill()
        self.references.close()
        for pool in (self._builders, self._measurer):
            pool.shutdown(cancel_futures=True)
        with ThreadPoolExecutor(self.jobs + 1) as pool:
            list(pool.map(lambda child: child.close(), self._children.values()))
        self._folder.cleanup()
        self._cache.trim()
        sys.setswitchinterval(self._switch_s)

    def start_builders(self) -> None:
        """Opens the builders now, which takes seconds, instead of with their first programs."""
        for _ in range(self.jobs):
            self._builders.submit(self._child)

    def boot(self) -> str:
        """Returns when the machine that holds the device started, in seconds since the epoch.

        Ask each time: a remote machine can restart while this object lives.
        """
        if not self.device.remote:
            return str(psutil.boot_time())
        self._measurer.submit(self._child).result()
        remote = (one for one in list(self._children.values()) if not isinstance(one, LocalChild))
        return str(max(one.booted for one in remote))

    def build(self, plan: Plan) -> list[Future[float]]:
        return self.build_programs(plan.programs)

    def build_programs(self, programs: Sequence[Program]) -> list[Future[float]]:
        """Starts on those that are not in the cache. A future gives the seconds, or raises Fault."""
        self._building = {digest: build for digest, build in self._building.items() if not build.done()}
        for program in programs:
            if program.digest not in self._building and not self._is_built(program):
                self._building[program.digest] = self._builders.submit(self._build, program)
        return [self._building[one.digest] for one in programs if one.digest in self._building]

    def stop_background(self, patience_s: float) -> None:
        """Leaves the host quiet. A build that has begun gets `patience_s` to end."""
        begun = [build for build in self._building.values() if not build.cancel()]
        if wait(begun, patience_s).not_done:
            for child in list(self._at_work):
                child.kill()
        self._building = {}
        self.references.stop()

    def submit(
        self,
        expected_s: float,
        method: Callable[Concatenate[Measurer, P], T],
        *args: P.args,
        **keywords: P.kwargs,
    ) -> Future[T]:
        """Queues a call to the measuring process. The deadline leaves room for a very slow configuration."""
        deadline = Deadline(self._deadline_s + 100 * expected_s)
        return self._measurer.submit(partial(self._measure, deadline, method, *args, **keywords))

    def _open_ahead(self) -> None:
        """A builder takes no program until it is open, so that none waits for the last of the contexts."""
        self._openings.append(opening := Future[None]())
        with suppress(Exception):  # its first program meets the same failure, and reports it
            self._child()
        opening.set_result(None)

    def _is_built(self, program: Program) -> bool:
        return program.digest in self._built_there if self.device.remote else program in self._cache

    def _build(self, program: Program) -> float:
        child = self._child()
        started = time.monotonic()
        self._at_work.add(child)
        try:
            child.call(Deadline(self._deadline_s, Status.BUILD_TIMEOUT), Measurer.build, program)
        except Fault as fault:
            if fault.status not in (Status.BUILD_ERROR, Status.NOT_APPLICABLE):
                self._retire()
            self._check_room(fault)
            raise
        finally:
            self._at_work.discard(child)
        if self.device.remote:
            self._built_there.add(program.digest)
        return time.monotonic() - started

    def _measure(
        self,
        deadline: Deadline,
        method: Callable[Concatenate[Measurer, P], T],
        *args: P.args,
        **keywords: P.kwargs,
    ) -> T:
        if self.device.target.kind != "gpu" or method.__name__ == Measurer.time_in_turn.__name__:
            wait(self._openings)  # these times need a quiet machine
        try:
            result = self._child().call(deadline, method, *args, **keywords)
        except Fault as fault:
            self._retire()
            self._check_room(fault)
            if fault.status in (Status.CONTEXT_LOST, Status.CRASH, Status.TIMEOUT):
                self._blame_if_gone(fault)
            raise
        if isinstance(result, Outcome) and result.status is Status.WRONG:
            self._retire()  # the kernel may have damaged the child's memory
        return result

    def _check_room(self, fault: Fault) -> None:
        """With a full folder every build would fail, through no fault of its own."""
        failed = fault.status in (Status.BUILD_ERROR, Status.CRASH) and not self.device.remote
        if failed and (full := full_folder(self.device.target)):
            raise DeviceError(full) from None

    def _blame_if_gone(self, fault: Fault) -> None:
        """A configuration that leaves the device unusable must not be tried again, as other failures are."""
        try:
            self._child().call(START_DEADLINE, Measurer.ping)
        except DeviceGone:
            raise Fault(
                Status.MACHINE_DOWN, f"the device could not be opened after it ran ({fault})"
            ) from None
        except (DeviceError, Fault):
            pass  # the next call meets it again

    def _retire(self) -> None:
        child = self._children.get(threading.get_ident())
        if isinstance(child, LocalChild) or (child and not child.alive):
            self._children.pop(threading.get_ident()).close()
        elif child:
            child.retire()

    def _child(self, attempts: int = 2) -> AnyChild:
        """Returns this thread's child, started if there is none, or if something has killed it meanwhile."""
        thread = threading.get_ident()
        if thread in self._children and not self._children[thread].alive:
            self._retire()
        if thread in self._children:
            return self._children[thread]
        with self._closing:
            if self._closed:
                raise DeviceError("the sweep has stopped")
            child = self._children[thread] = new_child(
                self.device.remote, Path(self._folder.name), library=self.device.target.library
            )
        try:
            with self._may_open:
                child.call(START_DEADLINE, Measurer.open, self.device)
        except (Fault, DeviceError) as failure:
            self._children.pop(thread).close()
            if isinstance(failure, DeviceError):
                raise
            if attempts > 1 and failure.status is not Status.TIMEOUT:
                return self._child(attempts - 1)
            raise DeviceGone(self.device.target.name, failure) from None
        return child
