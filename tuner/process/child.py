"""An object in a child process, whose methods are called with their own types and a deadline.

    child = Child[Measurer]("tuner.device.opencl.measurer:OpenCLMeasurer")
    outcome = child.call(Deadline(60), Measurer.verify, answers, plan, limits)

The parent names the class as text and calls through its base class, so it need not import the child's code.
"""

import os
import pickle
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Concatenate, Generic, NamedTuple, ParamSpec, TypeVar, cast

from tuner.closing import Closing
from tuner.errors import Fault, Status
from tuner.process.start import Process


class Service:
    """The base of what a child serves. It is made with no arguments."""

    def around_call(self) -> AbstractContextManager[None]:
        """May turn a library's errors into ours, which the parent then raises."""
        return nullcontext()


S = TypeVar("S", bound=Service)
P = ParamSpec("P")
T = TypeVar("T")


class Deadline(NamedTuple):
    seconds: float
    status: Status = Status.TIMEOUT  # of a call that is late

    @property
    def fault(self) -> Fault:
        seconds = round(self.seconds, 0 if self.seconds >= 1 else 3)
        return Fault(self.status, f"it had not finished after {seconds:g} s")


class Message(NamedTuple):
    """A child sends this to its parent in the middle of a call."""

    content: bytes
    wants_answer: bool


class Child(Closing, Generic[S]):
    """`subprocess` starts it, since forking is unsafe with OpenCL and `multiprocessing` reruns scripts.

    If the parent is killed, the child deletes `folders` and ends. `environment` holds defaults.
    """

    def __init__(
        self,
        service: str,
        *,
        environment: Mapping[str, str] | None = None,
        folders: Sequence[Path] = (),
        on_message: Callable[[Message], bytes | None] = lambda _: None,
    ) -> None:
        self._on_message = on_message
        command = [sys.executable, "-P", "-m", "tuner.process.serve", service, *map(str, folders)]
        defaults = {"OPENBLAS_NUM_THREADS": "1", **(environment or {})}
        self._process = Process(command, {**defaults, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)})

    @property
    def alive(self) -> bool:
        return self._process.exit_code() is None

    def call(
        self, deadline: Deadline, method: Callable[Concatenate[S, P], T], *args: P.args, **keywords: P.kwargs
    ) -> T:
        """Raises what the call raised, or Fault if the child dies or is killed at the deadline."""
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            self.kill()

        timer = threading.Timer(min(deadline.seconds, threading.TIMEOUT_MAX), expire)
        timer.daemon = True
        timer.start()
        try:
            self._send((method.__name__, args, keywords))
            while isinstance(reply := pickle.load(self._process.output), Message):
                answer = self._on_message(reply)
                if reply.wants_answer:
                    self._send(answer)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise (deadline.fault if expired.is_set() else self._process.death()) from None
        finally:
            timer.cancel()
        if isinstance(reply, Exception):
            raise reply
        return cast(T, reply)

    def kill(self) -> None:
        """Any thread may call this."""
        self._process.kill()

    def close(self) -> None:
        self._process.close()
        for stream in (self._process.input, self._process.output):
            with suppress(OSError):
                stream.close()

    def _send(self, value: object) -> None:
        """Sends plain bytes, which the child takes in without an import. Contiguous arrays are not copied."""
        arrays: list[pickle.PickleBuffer] = []
        content = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
        pickle.dump((content, arrays), self._process.input, protocol=5)
        self._process.input.flush()
