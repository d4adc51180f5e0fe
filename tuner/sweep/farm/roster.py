"""The devices on offer: those that were chosen here, or those of a cluster's workers as they come and go."""

import ipaddress
import pickle
import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from typing import Self

from tuner.cluster.lines import CutOff, Ended, Event, Joined, Left, Line, Received, Site, ThisMachine, Unfit
from tuner.device.discovery.listing import Device, strongest_first
from tuner.errors import DeviceError, InputError
from tuner.farm import messages
from tuner.farm.devices import Offer
from tuner.farm.messages import Call, Machine, Survey
from tuner.kernels.core.target import Target
from tuner.sweep.farm.station import this_machine

WORKER_WAIT_S = 5.0  # for workers that were started along with the sweep
_TASK_WAIT_S = 4.0  # more, for one that is there but has not begun
_STRAGGLER_S = 10.0  # a worker that answers this long after the first joins the sweep under way


class Roster:
    def __init__(self) -> None:
        self.offers: list[Offer] = []
        self.open_ended = False  # more may come
        self._inbox: SimpleQueue[Event] = SimpleQueue()
        self._held = ExitStack()
        self._texts: tuple[str, ...] = ()
        self._surveys: dict[Line, Site] = {}
        self._greeted: set[Line] = set()
        self._refusals: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @property
    def targets(self) -> list[Target]:
        """One for each device, the strongest first."""
        devices = {offer.place: offer.device for offer in self.offers}
        return [device.target for device in strongest_first(devices.values())]

    @property
    def surveying(self) -> bool:
        return bool(self._surveys)

    def add(self, devices: Sequence[Device]) -> None:
        """Their stations run on this machine, wherever the devices are."""
        here = ThisMachine(self._inbox.put)
        self._held.callback(here.close)
        for device in devices:
            machine = (
                Machine(device.remote.address.machine, frozenset({0})) if device.remote else this_machine()
            )
            self.offers.append(Offer(here, device, machine, device.host))

    def muster(self, scheduler: str, texts: tuple[str, ...]) -> None:
        """Waits for the workers' devices. `texts` are those of `--device`."""
        started = time.monotonic()
        try:
            from tuner.farm.cluster import Cluster
        except ImportError as error:
            raise InputError(f"--scheduler needs Dask ({error}); the `farm` extra has it") from None
        cluster = Cluster(scheduler, self._inbox.put)
        self._held.callback(cluster.close)
        self._texts, nothing_at = texts, started
        while True:
            silent = cluster.silent()  # before the events, so that no worker is between the two
            for event in self.events(0.1):
                self.take(event)
            now = time.monotonic()
            if not self.offers:
                nothing_at = now
                if not self._surveys and now > started + WORKER_WAIT_S + _TASK_WAIT_S * bool(silent):
                    causes = [*self._refusals, *(f"{name} has not started our task" for name in silent)]
                    cause = "; ".join(causes) or f"it has no worker; start one with `dask worker {scheduler}`"
                    raise InputError(f"the cluster at {scheduler} has no usable device: {cause}")
            elif not (self._surveys or silent) or now > nothing_at + _STRAGGLER_S:
                break
        self.open_ended = True
        for refusal in self._refusals:
            warnings.warn(refusal, stacklevel=1)

    def events(self, wait_s: float) -> list[Event]:
        """All that have happened, as soon as there is one."""
        try:
            first = self._inbox.get(timeout=wait_s)
        except Empty:
            return []
        return [first, *(self._inbox.get() for _ in range(self._inbox.qsize()))]

    def take(self, event: Event) -> None:
        """Any event but those of a seat's line."""
        match event:
            case CutOff(why):
                raise DeviceError(why)
            case Unfit(name, why):
                self._refuse(name, why)
            case Joined(site):
                self._surveys[site.open(messages.STATION)] = site
            case Left(site):
                self.offers = [offer for offer in self.offers if offer.site is not site]
                self._surveys = {line: own for line, own in self._surveys.items() if own is not site}
            case Ended(line, why) if line in self._surveys:
                self._end_survey(line, why)
            case Received(line, frame) if line in self._surveys:
                self._hear(line, frame)

    def _hear(self, line: Line, frame: bytes) -> None:
        site = self._surveys[line]
        if line not in self._greeted:
            if why := messages.mismatch(frame):
                return self._end_survey(line, why)
            self._greeted.add(line)
            return line.send(pickle.dumps(Survey(self._texts)))
        call: Call = pickle.loads(frame)
        if call.name == "warn":
            return warnings.warn(f"{site.name}: {call.args[0]}", stacklevel=1)
        if call.name != "found":
            return self._end_survey(line, call.args[0].strip().rpartition("\n")[2])
        machine, host, devices = call.args
        self.offers += [Offer(site, device, machine, _host(host, site.ip)) for device in devices]
        return self._end_survey(line, None)

    def _end_survey(self, line: Line, refusal: str | None) -> None:
        site = self._surveys.pop(line)
        self._greeted.discard(line)
        line.close()
        if refusal:
            self._refuse(site.name, refusal)

    def _refuse(self, name: str, why: str) -> None:
        self._refusals.append(f"{name} is refused: {why}")
        if self.open_ended:
            warnings.warn(self._refusals[-1], stacklevel=1)


def _host(name: str, ip: str) -> str:
    """Boards flashed from one image all have one name."""
    with suppress(ValueError):
        if ipaddress.ip_address(ip).is_loopback:
            return name
    return f"{name}@{ip}"
