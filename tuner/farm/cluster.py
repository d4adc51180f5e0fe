"""A Dask cluster as a pool. Dask places the tasks by resource, moves waiting ones, and reruns lost ones."""

import ipaddress
import logging
import operator
import pickle
import pkgutil
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

import distributed
from dask.base import annotate
from dask.task_spec import Task as DaskTask
from distributed.comm.addressing import get_address_host

from tuner.errors import DeviceError, InputError
from tuner.farm import worker
from tuner.farm.devices import Member, Offer
from tuner.farm.messages import Letter, Setup, Task
from tuner.farm.pool import Pool

CONNECT_S = 5.0
WORKER_WAIT_S = 5.0  # for workers that were started along with the sweep
_STRAGGLER_S = 10.0  # a worker that answers this long after the first joins the sweep under way
_ROLL_CALL_S = 0.5
_SILENT_S = 300.0  # a scheduler that does not answer for this long is lost
_RETRIES = 2
_LOGS = ("distributed", "distributed.client")


class ClusterPool(Pool):
    """Its TLS settings are Dask's. `texts` are those of `--device`."""

    def __init__(self, address: str, texts: Sequence[str]) -> None:
        super().__init__()
        self._address, self._texts, self._name = address, texts, uuid4().hex
        self._labels: dict[str, str] = {}  # of the present workers, by address
        self._surveys: dict[str, Any] = {}  # futures, by address
        self._added: dict[Member, Any] = {}  # the futures that keep the workers' plugins in place
        self._refusals: list[str] = []
        self._called_at = 0.0
        self._log_levels = {log: log.level for log in map(logging.getLogger, _LOGS)}
        for log in self._log_levels:
            log.setLevel(logging.CRITICAL + 1)  # Dask logs tracebacks for what is told here in a line
        try:
            self._client = _connect(address)
            self._client.subscribe_topic(worker.TOPIC, self._receive)
        except Exception as error:
            self._restore_logs()
            raise InputError(f"the scheduler {address} cannot be reached: {_cause(error)}") from None

    def wait_for_devices(self) -> None:
        started = nothing_at = time.monotonic()
        while self.refresh() or not self.offers:
            now = time.monotonic()
            if self.offers and now > nothing_at + _STRAGGLER_S:
                break
            nothing_at = nothing_at if self.offers else now
            if not self.offers and now > started + WORKER_WAIT_S and not self._surveying(now - started):
                silent = [f"{self._labels[address]} has not started our task" for address in self._surveys]
                cause = "; ".join(self._refusals + silent)
                cause = cause or f"it has no worker; start one with `dask worker {self._address}`"
                raise InputError(f"the cluster at {self._address} has no usable device: {cause}")
            time.sleep(0.05)
        self.open_ended = True
        for refusal in self._refusals:
            warnings.warn(refusal, stacklevel=1)

    def refresh(self) -> bool:
        with self._reaching():
            if time.monotonic() > self._called_at + _ROLL_CALL_S:
                self._call_roll()
                self._called_at = time.monotonic()
            for address in [address for address, survey in self._surveys.items() if survey.done()]:
                self._take_survey(address, self._surveys.pop(address))
        for member, adding in self._added.items():
            if adding.status == "error":
                why = f"it cannot start a process ({_cause(adding.exception())})"
                self.letters.put(Letter(member.name, why))
        return bool(self._surveys)

    def add(self, member: Member, setup: Setup) -> None:
        place = {"key": setup.name, "workers": [member.offer.worker]}
        self._added[member] = self._submit(worker.add_device, pickle.dumps(setup), self._name, **place)

    def remove(self, member: Member) -> None:
        self._added.pop(member).release()

    def submit(self, task: Task) -> Any:
        with annotate(executor=worker.EXECUTOR):
            return self._submit(
                worker.run, pickle.dumps(task), key=task.name, resources={task.kind: 1}, retries=_RETRIES
            )

    def answer(self, member: Member, content: bytes) -> None:
        def deliver() -> None:
            with suppress(Exception):  # the roll call notices a worker or a scheduler that is lost
                self._client.run(worker.answer, member.name, content, workers=[member.offer.worker])

        threading.Thread(target=deliver, daemon=True).start()  # a frozen worker must not hold the others up

    def close(self) -> None:
        with suppress(Exception):
            self._client.close(timeout=2)
        self._restore_logs()

    def _submit(self, function: Callable[..., object], *args: object, **options: Any) -> Any:
        by_name = DaskTask(None, pkgutil.resolve_name, f"{function.__module__}:{function.__name__}")
        with self._reaching():
            return self._client.submit(operator.call, by_name, *args, **options)

    def _receive(self, event: tuple[float, Sequence[Any]]) -> None:
        sweep, *letter = event[1]
        if sweep == self._name:
            self.letters.put(Letter(*letter))

    def _call_roll(self) -> None:
        present = self._client.nthreads(callback_timeout=_SILENT_S)
        for address in self._labels.keys() - present.keys():
            del self._labels[address]
            self._surveys.pop(address, None)
            self.offers = [offer for offer in self.offers if offer.worker != address]
        if newcomers := present.keys() - self._labels.keys():
            known = self._client.scheduler_info(n_workers=-1)["workers"]
            for address in sorted(newcomers & known.keys()):
                name = str(known[address]["name"])
                self._labels[address] = f"worker {name}" + f" ({address})" * (name != address)
                place = {"key": f"survey-{uuid4().hex}", "workers": [address], "priority": 1}
                self._surveys[address] = self._submit(
                    worker.survey, *worker.code_versions(), *self._texts, **place
                )

    def _surveying(self, waited_s: float) -> bool:
        """A self-test that is running is waited for, but not a worker that is busy with other tasks."""
        if not self._surveys or waited_s < 2 * WORKER_WAIT_S:
            return bool(self._surveys)
        with self._reaching():
            running = self._client.call_stack(keys=[survey.key for survey in self._surveys.values()])
        return bool(running) or any(survey.done() for survey in self._surveys.values())

    def _take_survey(self, address: str, survey: Any) -> None:
        label = self._labels[address]
        try:
            found = survey.result(CONNECT_S)
        except ImportError as error:
            found = f"this release of tuner is not installed there ({_cause(error)})"
        except Exception as error:
            found = f"its devices could not be listed ({_cause(error)})"
        if isinstance(found, str):
            self._refusals.append(f"{label} is refused: {found}")
            notes = self._refusals[-1:] * self.open_ended
        else:
            machine, host, devices, texts = pickle.loads(found)
            self.offers += [
                Offer(device, machine, _host(host, address), address, label) for device in devices
            ]
            notes = [f"{label}: {text}" for text in texts]
        for note in notes:
            warnings.warn(note, stacklevel=1)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            if self._client.status != "running":
                raise ConnectionError("it closed the connection")
            yield
        except (OSError, distributed.client.ClosedClientError) as error:
            kept = "every finished trial is stored, and the same command goes on from here"
            raise DeviceError(f"the scheduler {self._address} was lost: {_cause(error)}; {kept}") from None

    def _restore_logs(self) -> None:
        for log, level in self._log_levels.items():
            log.setLevel(level)


class _Client(distributed.Client):
    def start(self, **options: Any) -> None:
        """Dask leaves a failed client to the garbage collector, which can deadlock the next one's start."""
        try:
            super().start(**options)  # type: ignore[no-untyped-call]
        except Exception:
            self.close()
            raise


def _connect(address: str) -> Any:
    """Dask's own timeout does not cover a server that takes the connection and then says nothing."""
    connected = Future[Any]()

    def connect() -> None:
        try:
            connected.set_result(_Client(address, name="tuner", timeout=CONNECT_S, set_as_default=False))
        except Exception as error:
            connected.set_exception(error)

    threading.Thread(target=connect, daemon=True).start()
    return connected.result(CONNECT_S + 1)


def _host(name: str, address: str) -> str:
    """Boards flashed from one image all have one name."""
    ip = str(get_address_host(address))
    with suppress(ValueError):
        if ipaddress.ip_address(ip).is_loopback:
            return name
    return f"{name}@{ip}"


def _cause(error: BaseException) -> str:
    """Dask says only that it timed out, and keeps the reason in the error's cause."""
    while error.__cause__ and str(error.__cause__):
        error = error.__cause__
    return " ".join(str(error).split())[:300] or "there was no answer in time"
