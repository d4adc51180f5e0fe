"""A Dask cluster as sites: a relay is kept running on each worker, whenever it joins."""

import asyncio
import logging
import operator
import pkgutil
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any
from uuid import uuid4

import distributed
from dask.task_spec import Task

from tuner.cluster.lines import CutOff, Ended, Event, Joined, Left, Received, Unfit
from tuner.cluster.relay import FRAME, HELLO, STOP
from tuner.errors import InputError
from tuner.farm.worker import Worker

CONNECT_S = 5.0
_RELAY = "tuner.cluster.relay:attend"  # by name, so that the scheduler need not have this package
_LOGS = ("distributed", "distributed.client")
_ROLL_CALL_S = 0.5
_LINGER_S, _MOST_LINGER_S = 0.001, 0.05  # the first for each worker
_PARTING_S = 5.0


class Cluster:
    """Dask runs in a thread of its own, from which `report` is called. Its TLS settings are Dask's."""

    def __init__(self, address: str, report: Callable[[Event], object]) -> None:
        self._address, self._report = address, report
        self._tasks: dict[str, Any] = {}  # the relays' futures, by worker address
        self._names: dict[str, str] = {}  # of the workers, by address
        self._workers: dict[str, Worker] = {}  # by relay
        self._unfit: set[str] = set()
        self._client: Any
        self._log_levels = {log: log.level for log in map(logging.getLogger, _LOGS)}
        for log in self._log_levels:
            log.setLevel(logging.CRITICAL + 1)  # Dask logs tracebacks for what is told here in a line
        connected: Future[None] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(connected),), daemon=True)
        self._thread.start()
        try:
            connected.result(CONNECT_S + 1)
        except Exception as error:
            self.close()
            raise InputError(f"the scheduler {address} cannot be reached: {_cause(error)}") from None

    def close(self) -> None:
        with suppress(RuntimeError):  # the loop has ended already
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(_PARTING_S)
        for log, level in self._log_levels.items():
            log.setLevel(level)

    def silent(self) -> list[str]:
        """The workers whose relay has not started yet."""
        heard = self._unfit | {worker.address for worker in list(self._workers.values())}
        return [self._names[address] for address in list(self._tasks) if address not in heard]

    async def _serve(self, connected: Future[None]) -> None:
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        # Once the scheduler is lost, all that was on its way to it fails too. That is reported once.
        self._loop.set_exception_handler(lambda *_: None)
        client = None
        try:
            async with asyncio.timeout(CONNECT_S + 0.5):
                options = {"asynchronous": True, "set_as_default": False, "timeout": CONNECT_S}
                self._client = client = distributed.Client(self._address, name="tuner", **options)
                await client
                self._up = await distributed.Queue(f"tuner-{uuid4().hex}", client)
                await self._call_roll()
        except Exception as error:
            connected.set_exception(error)
        else:
            connected.set_result(None)
            await self._attend()
        if client is not None:
            with suppress(Exception):
                await client.close(timeout=0.5)
            client.status = "closed"  # else, when it is collected, it tries again on a loop that has ended

    async def _attend(self) -> None:
        listening = asyncio.create_task(self._listen())
        duties = [listening, asyncio.create_task(self._watch()), asyncio.create_task(self._closing.wait())]
        done, _ = await asyncio.wait(duties, return_when=asyncio.FIRST_COMPLETED)
        if failure := next(filter(None, (duty.exception() for duty in done)), None):
            self._report(CutOff(f"the scheduler {self._address} was lost: {_cause(failure)}"))
            return
        duties[1].cancel()
        with suppress(Exception):
            async with asyncio.timeout(_PARTING_S - 1):
                await asyncio.gather(*(worker.stop() for worker in self._workers.values()))
                await self._up.put(("", STOP, 0, ""))  # else the scheduler would wait on our behalf for ever
                await listening
                self._up.close()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_ROLL_CALL_S)
            await self._call_roll()

    async def _call_roll(self) -> None:
        present = await self._client.nthreads()
        for worker in self._workers.values():
            if worker.postman.done():
                worker.postman.result()  # raises what kept a message from the scheduler
        for address, task in list(self._tasks.items()):
            if address not in present:
                self._lose(address, "its worker has left the cluster")
                self._unfit.discard(address)
                await self._tasks.pop(address).cancel()
            elif task.done() and address not in self._unfit:
                await self._relay_ended(address)
        if newcomers := present.keys() - self._tasks.keys():
            known = (await self._client.scheduler.identity(n_workers=-1))["workers"]
            for address in sorted(newcomers & known.keys()):
                name = str(known[address]["name"])
                self._names[address] = f"worker {name}" + f" ({address})" * (name != address)
                relay = Task(None, pkgutil.resolve_name, _RELAY)
                self._tasks[address] = self._client.submit(
                    operator.call,
                    relay,
                    self._up.name,
                    key=f"tuner-{uuid4().hex}",
                    workers=[address],
                    priority=1,
                )

    async def _relay_ended(self, address: str) -> None:
        task = self._tasks[address]
        error = await task.exception() if task.status == "error" else None
        self._lose(address, "its worker's task has ended")
        if error is None or isinstance(error, distributed.KilledWorker):
            del self._tasks[address]  # the next worker at that address gets a new one
            return
        self._unfit.add(address)
        missing = isinstance(error, ImportError)
        why = "this release of tuner is not installed there" if missing else "it cannot start a process"
        self._report(Unfit(self._names[address], f"{why} ({_cause(error)})"))

    async def _listen(self) -> None:
        while True:
            messages = [await self._up.get()]
            while messages:
                for message in messages:
                    if message[1] == STOP:
                        return
                    await self._hear(*message)
                # A call costs as much for one message as for many, and so does the commit that follows.
                await asyncio.sleep(min(_MOST_LINGER_S, _LINGER_S * len(self._workers)))
                messages = await self._up.get(batch=True)

    async def _hear(self, relay: str, verb: str, number: int, data: Any) -> None:
        if verb == HELLO:
            down = await distributed.Queue(relay, self._client)
            for address in [address for address, task in self._tasks.items() if task.key == data]:
                self._lose(address, "its worker has restarted")  # and Dask has run the task again
                self._workers[relay] = Worker(self._names[address], address, down)
                self._report(Joined(self._workers[relay]))
        elif (worker := self._workers.get(relay)) and (line := worker.lines.get(number)):
            self._report(Received(line, data) if verb == FRAME else Ended(line, data))

    def _lose(self, address: str, why: str) -> None:
        for relay in [relay for relay, worker in self._workers.items() if worker.address == address]:
            worker = self._workers.pop(relay)
            worker.post(STOP, 0, "")
            self._report(Left(worker))
            for line in list(worker.lines.values()):
                self._report(Ended(line, why))


def _cause(error: BaseException) -> str:
    """Dask says only that it timed out, and keeps the reason in the error's cause."""
    while error.__cause__ and str(error.__cause__):
        error = error.__cause__
    return " ".join(str(error).split())[:300] or f"no answer in {CONNECT_S:g} s"
