"""A Dask worker as a site: what goes down to its relay, in order."""

import asyncio
import itertools
from contextlib import suppress
from typing import Any

from distributed.comm.addressing import get_address_host

from tuner.cluster.relay import CLOSE, FRAME, OPEN, STOP


class Worker:
    """Made in the cluster's thread. Any thread may use it."""

    def __init__(self, name: str, address: str, down: Any) -> None:
        self.name, self.address, self.ip = name, address, str(get_address_host(address))
        self.lines: dict[int, _Line] = {}
        self._numbers = itertools.count(1)
        self._loop = asyncio.get_running_loop()
        self._outbox: asyncio.Queue[tuple[str, int, bytes | str]] = asyncio.Queue()
        self.postman = asyncio.create_task(self._deliver(down))

    def open(self, module: str) -> "_Line":
        line = _Line(self, next(self._numbers))
        self.lines[line.number] = line
        self.post(OPEN, line.number, module)
        return line

    def post(self, verb: str, number: int, data: bytes | str) -> None:
        with suppress(RuntimeError):  # the cluster is cut off
            self._loop.call_soon_threadsafe(self._outbox.put_nowait, (verb, number, data))

    async def stop(self) -> None:
        self.post(STOP, 0, "")
        await self.postman

    async def _deliver(self, down: Any) -> None:
        verb = ""
        while verb != STOP:
            message = await self._outbox.get()
            verb = message[0]
            await down.put(message)
        down.close()


class _Line:
    def __init__(self, worker: Worker, number: int) -> None:
        self._worker, self.number = worker, number

    def send(self, frame: bytes) -> None:
        self._worker.post(FRAME, self.number, frame)

    def close(self) -> None:
        self._worker.lines.pop(self.number, None)
        self._worker.post(CLOSE, self.number, "")
