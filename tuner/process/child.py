"""A `OpenCLMeasurer` in a child process, called with deadlines."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Concatenate, NamedTuple, ParamSpec, Self, TypeVar, cast

from tuner.device.measure.measurer import Measurer
from tuner.device.opencl.cache import cache_folder
from tuner.errors import Fault, Status

P = ParamSpec("P")
T = TypeVar("T")
SAME_BOOT_S = 10.0  # two readings of when a machine started can be so far apart
_ENVIRONMENT = {
    # Else PoCL compiles again at the first launch, in the measuring process. Our kernels state their size.
    "POCL_WORK_GROUP_SPECIALIZATION": "0",
    "PYOPENCL_NO_CACHE": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class Deadline(NamedTuple):
    seconds: float
    status: Status = Status.TIMEOUT  # of a call that is late

    @property
    def fault(self) -> Fault:
        return Fault(self.status, f"it had not finished after {self.seconds:.0f} s")


START_DEADLINE = Deadline(120.0)


class Child:
    """Started by `subprocess`, since forking is unsafe with OpenCL and `multiprocessing` reruns scripts."""

    module = "tuner.process.serve"

    def __init__(self, *folders: Path) -> None:
        """It deletes the parent's `folders` if the parent is killed."""
        # PoCL's own cache has no size limit, so it lasts only as long as the child.
        self._scratch = tempfile.TemporaryDirectory(prefix="conv-tuner-", ignore_cleanup_errors=True)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        own = {"POCL_CACHE_DIR": self._scratch.name, "TUNER_CACHE": str(cache_folder())}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", self.module, self._scratch.name, *folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**_ENVIRONMENT, **own, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the parent alone
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(
        self,
        deadline: Deadline,
        method: Callable[Concatenate[Measurer, P], T],
        *args: P.args,
        **keywords: P.kwargs,
    ) -> T:
        """Raises what the call raised, or Fault if the child dies or is killed at the deadline."""
        process, expired = self._process, threading.Event()
        assert process.stdin
        assert process.stdout

        def expire() -> None:
            expired.set()
            self.kill()

        timer = threading.Timer(min(deadline.seconds, threading.TIMEOUT_MAX), expire)
        timer.daemon = True
        timer.start()
        try:
            pickle.dump((method.__name__, args, keywords), process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            if expired.is_set():
                raise deadline.fault from None
            raise self._death() from None
        finally:
            timer.cancel()
        if isinstance(reply, Exception):
            raise reply
        return cast(T, reply)

    def kill(self) -> None:
        """Safe from any thread."""
        kill_group(self._process)

    def close(self) -> None:
        self.kill()
        with suppress(subprocess.TimeoutExpired):  # a driver can hold on to a dying process
            self._process.wait(0.1)
        for stream in (self._process.stdin, self._process.stdout, self._log):
            with suppress(OSError):
                stream and stream.close()
        self._scratch.cleanup()

    def _death(self) -> Fault:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode or 0
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return death(code == -9, str(cause), last_words(self._log))


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """A process that leads its own session, with those that it started."""
    with suppress(OSError):
        if process.returncode is None and hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()


def last_words(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 300))
    return " ".join(log.read().decode(errors="replace").split())


def death(killed: bool, cause: str, words: str) -> Fault:
    if killed:
        return Fault(Status.OUT_OF_MEMORY, "the system killed the process, as it does when memory runs out")
    return Fault(Status.CRASH, f"the process died ({cause}) {words}".strip())
