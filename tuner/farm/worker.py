"""What runs on a Dask worker: finding its devices, a plugin for each one that takes part, and the tasks.

The sweep names these functions as text and sends their arguments pickled, so the scheduler needs only Dask.
"""

import asyncio
import hashlib
import pickle
import socket
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import distributed

from tuner.device.discovery.places import on_a_worker
from tuner.errors import TunerError
from tuner.farm.devices import machine_of
from tuner.farm.messages import Letter, Setup
from tuner.farm.sweep_process import SweepProcess, run_task
from tuner.kernels.methods.plans import code_hash

TOPIC = EXECUTOR = "tuner"
_MOST_DEVICES = 64


class DevicePlugin(distributed.WorkerPlugin):
    """Makes one device a resource of its worker, for as long as the sweep holds the task that added it.

    It is not registered with the scheduler, which would hand it to every new worker, even one without this
    package, and after the sweep has gone.
    """

    def __init__(self, setup: Setup, sweep: str) -> None:
        self._setup, self._sweep = setup, sweep

    async def setup(self, worker: Any) -> None:
        self._worker, self._loop = worker, asyncio.get_running_loop()
        self.process = SweepProcess(self._setup, self._send, self._withdraw)
        # The device gets a thread of its own, so that a worker with one thread works all its GPUs at once.
        worker.executors.setdefault(EXECUTOR, ThreadPoolExecutor(_MOST_DEVICES))
        worker.state.nthreads += 1
        await self._declare()
        self._send(Letter(self._setup.name, None))

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        """The scheduler releases a sweep's tasks when it ends, also if it was killed."""
        if key == self._setup.name and finish == "forgotten":
            asyncio.run_coroutine_threadsafe(self._worker.plugin_remove(name=key), self._loop)

    async def teardown(self, worker: Any) -> None:
        worker.state.nthreads -= 1
        await asyncio.to_thread(self.process.close)
        if worker.status == distributed.Status.running:
            with suppress(OSError):
                await self._declare()

    async def _declare(self) -> None:
        kind = self._setup.kind
        count = sum(one.setup.kind == kind and not one.stopped for one in _processes(self._worker))
        await self._worker.set_resources(**{kind: count})

    def _withdraw(self) -> None:
        asyncio.run_coroutine_threadsafe(self._declare(), self._loop).result()

    def _send(self, letter: Letter) -> None:
        self._worker.log_event(TOPIC, [self._sweep, *letter])


@cache
def code_versions() -> tuple[str, str]:
    """Returns hashes of the kernels, and of the code that searches, measures and passes results on."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    folders = ("compiler", "device", "farm", "process", "search", "sweep")
    paths = sorted(path for name in folders for path in (root / name).rglob("*.py"))
    for path in [root / "db/records.py", *paths]:
        digest.update(path.read_bytes())
    return code_hash(), digest.hexdigest()[:32]


def survey(kernels: str, rest: str, *texts: str) -> bytes | str:
    """Returns the machine, its name, its devices and any warnings, pickled; or why it cannot take part."""
    if (own := code_versions()) != (kernels, rest):
        other_kernels = f"kernel code ({own[0][:8]}, not {kernels[:8]})"
        what = "search or measuring code" if own[0] == kernels else other_kernels
        return f"it has other {what}; install the same release of tuner on both sides"
    try:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            devices = on_a_worker(texts)
    except (TunerError, OSError) as error:
        return str(error)
    return pickle.dumps((machine_of(), socket.gethostname(), devices, [str(one.message) for one in caught]))


def add_device(setup: bytes, sweep: str) -> None:
    worker: Any = distributed.get_worker()
    loaded: Setup = pickle.loads(setup)
    adding = worker.plugin_add(plugin=DevicePlugin(loaded, sweep), name=loaded.name, catch_errors=False)
    asyncio.run_coroutine_threadsafe(adding, worker.loop.asyncio_loop).result()


def run(task: bytes) -> None:
    run_task(_processes(distributed.get_worker()), pickle.loads(task))


def answer(device: str, content: bytes, dask_worker: Any) -> None:
    dask_worker.plugins[device].process.answers.put(content)


def _processes(worker: Any) -> list[SweepProcess]:
    plugins = list(worker.plugins.values())
    return [one.process for one in plugins if isinstance(one, DevicePlugin) and hasattr(one, "process")]
