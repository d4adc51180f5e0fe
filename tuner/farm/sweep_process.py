"""Runs tasks on a device, whether Dask or a thread pool hands them out."""

import math
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from queue import SimpleQueue

from tuner.errors import TunerError
from tuner.farm.messages import Letter, Setup, Sweeper, Task
from tuner.process.child import Child, Deadline, Message

SWEEPER = "tuner.farm.sweeper:DeviceSweeper"


class SweepProcess:
    """The sweep runs in a child process. A search would hold a Dask worker's event loop up, and its memory
    would count against the worker's limit.
    """

    def __init__(
        self, setup: Setup, send: Callable[[Letter], object], withdraw: Callable[[], object] = bool
    ) -> None:
        """`withdraw` stops tasks coming for this device."""
        self.setup, self._send, self._withdraw = setup, send, withdraw
        self.answers: SimpleQueue[bytes | None] = SimpleQueue()
        self.busy, self.stopped = threading.Lock(), False
        self._folder = Path(tempfile.mkdtemp(prefix="conv-tuner-"))
        self._child = Child[Sweeper](SWEEPER, folders=[self._folder], on_message=self._pass_on)

    def run(self, task: Task) -> None:
        """Raises ConnectionError if the device is lost, which has another one run the task."""
        try:
            self._child.call(Deadline(math.inf), Sweeper.run, self.setup, task, self._folder)
        except (TunerError, OSError) as error:
            if not self.stopped:
                self.stopped = True
                self._withdraw()
                self._send(Letter(self.setup.name, str(error)))
            raise ConnectionError(str(error)) from None

    def close(self) -> None:
        """Any thread may call this, also during a task."""
        self.stopped = True
        self._child.kill()
        self.answers.put(None)
        with self.busy:
            self._child.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _pass_on(self, message: Message) -> bytes | None:
        self._send(Letter(self.setup.name, *message))
        return self.answers.get() if message.wants_answer else None


def run_task(processes: Iterable[SweepProcess], task: Task) -> None:
    """Runs the task on the first device of its kind that is free."""
    own = [process for process in processes if process.setup.kind == task.kind]
    while own := [process for process in own if not process.stopped]:
        for process in own:
            if process.busy.acquire(timeout=0.02):
                try:
                    if not process.stopped:
                        return process.run(task)
                finally:
                    process.busy.release()
    raise ConnectionError("no device of the task's kind is left here")
