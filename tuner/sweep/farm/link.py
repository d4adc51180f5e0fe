"""A station's end of its line."""

import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from queue import SimpleQueue
from typing import IO, Any, cast

from tuner.cluster.lines import read_frames, write_frame
from tuner.db.records import Finalist, Past, Trial
from tuner.farm.messages import Call, Outlook, Reply, greeting
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.sweep.store import Winner

_PARTING_S = 5.0
_NEWS_EVERY_S = 0.5
_UNANSWERED = 4


class Link:
    """When the line ends, the main thread is interrupted, whatever it waits for."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._outgoing, self._sending = outgoing, threading.Lock()
        self._frames: SimpleQueue[bytes] = SimpleQueue()
        self._unanswered, self._asked_at = 0, 0.0
        self.outlook: Outlook | None = None  # goes with the next call
        self.on_reply: Callable[[Reply], object] = bool
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
        threading.Thread(target=self._listen, args=(incoming,), daemon=True).start()

    def order(self) -> object:
        write_frame(self._outgoing, greeting())
        return pickle.loads(self._frames.get())

    def tell(self, name: str, *args: Any) -> None:
        self._send(name, args, False)

    def ask(self, name: str, *args: Any) -> Any:
        """The reply comes once everything told so far is stored."""
        self._send(name, args, True)
        return self._collect(0)

    def mention(self, name: str, *args: Any) -> None:
        """As `tell`, but it asks for news now and then, and waits if the sweep has fallen far behind."""
        self._send(name, args, time.monotonic() > self._asked_at + _NEWS_EVERY_S)
        self._collect(_UNANSWERED)

    def poll(self) -> None:
        self._collect(self._unanswered)

    def _collect(self, unanswered: int) -> Any:
        """Takes the replies that have come, and waits until only so many are owed. Returns the last value."""
        value = None
        while self._unanswered > unanswered or not self._frames.empty():
            reply: Reply = pickle.loads(self._frames.get())
            self._unanswered, value = self._unanswered - 1, reply.value
            self.on_reply(reply)
        return value

    def _send(self, name: str, args: tuple[Any, ...], answered: bool) -> None:
        with self._sending:  # any thread may warn
            call, self.outlook = Call(name, args, answered, self.outlook), None
            write_frame(self._outgoing, pickle.dumps(call))
        if answered:
            self._unanswered, self._asked_at = self._unanswered + 1, time.monotonic()

    def _listen(self, incoming: IO[bytes]) -> None:
        for frame in read_frames(incoming):
            self._frames.put(frame)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(_PARTING_S)
        os._exit(0)


class FarLedger:
    """The sweep's store, as a `Ledger`. The sweep knows which device this is."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.careful = True  # no launch until its mark is stored
        self._winners: dict[tuple[Target, Layer, str], Params] = {}

    def hear(self, reply: Reply) -> list[Winner]:
        """Keeps the reply's winners, and returns them."""
        news: list[Winner] = [winner for pickled in reply.winners for winner in pickle.loads(pickled)]
        self._winners |= {(target, layer, method): params for target, layer, method, params in news}
        return news

    def winners(self) -> list[Winner]:
        return [(*key, params) for key, params in self._winners.items()]

    def add_trial(self, target: Target, trial: Trial) -> None:
        self._link.tell("add_trial", trial)

    def mark_running(self, target: Target, trial: Trial, boot_id: str) -> None:
        (self._link.ask if self.careful else self._link.mention)("mark_running", trial, boot_id)

    def take_running(self, target: Target, host: str, unit: str) -> tuple[Trial, str] | None:
        return cast(tuple[Trial, str] | None, self._link.ask("take_running"))

    def clear_running(self, host: str, unit: str) -> None:
        self._link.tell("clear_running")

    def set_finalists(self, target: Target, layer: Layer, finalists: Sequence[Finalist]) -> None:
        self._link.tell("set_finalists", layer, finalists)

    def set_peak_rates(self, target: Target, peak_rates: Mapping[str, float]) -> None:
        self._link.tell("set_peak_rates", peak_rates)

    def peak_rates(self, target: Target) -> dict[str, float]:
        return cast(dict[str, float], self._link.ask("peak_rates"))

    def past(self, target: Target, layer: Layer, methods: Iterable[str]) -> Past:
        return cast(Past, self._link.ask("past", layer, list(methods)))
