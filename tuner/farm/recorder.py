"""The stations' calls to the store, and the winners that they pass on to each other."""

import pickle
from collections import Counter
from collections.abc import Mapping, Sequence

from tuner.db.records import Finalist, Past, Trial
from tuner.db.store import Store
from tuner.errors import Status
from tuner.farm.devices import Kind, Seat
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.space import Params
from tuner.sweep.searches import score_us
from tuner.sweep.trials import record_downfall


class Clerk:
    """Its public methods that start with a seat are what a `FarLedger` calls."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._news = [pickle.dumps(store.winners())]
        self._lent: dict[tuple[Kind, Layer, str], Params] = {}
        self._suspects: Counter[tuple[Kind, Layer, str]] = Counter()  # by plan

    def news(self, seat: Seat) -> list[bytes]:
        sent, seat.winners_sent = seat.winners_sent, len(self._news)
        return self._news[sent:]

    def suspect(self, kind: Kind, trial: Trial) -> None:
        """One device lost under a configuration may be chance. After two, it must not go round the rack."""
        self._suspects[kind, trial.layer, trial.plan_hash] += 1
        if self._suspects[kind, trial.layer, trial.plan_hash] > 1:
            record_downfall(self._store, kind.target, trial)

    def add_trial(self, seat: Seat, trial: Trial) -> None:
        self._store.add_trial(seat.kind.target, trial)
        seat.trials += bool(trial.plan_hash)
        if seat.running and seat.running.uuid == trial.uuid:
            seat.running = None

    def mark_running(self, seat: Seat, trial: Trial, boot_id: str) -> None:
        self._store.mark_running(seat.kind.target, trial, boot_id)
        seat.running = trial

    def take_running(self, seat: Seat) -> tuple[Trial, str] | None:
        """A mark is of no more use once its layer is with a twin, which stores its own verdict."""
        mark = self._store.take_running(seat.kind.target, seat.offer.host, seat.offer.device.unit)
        if mark and any(mark[0].layer in twin.stint for twin in seat.kind.seats):
            return None
        return mark

    def clear_running(self, seat: Seat) -> None:
        self._store.clear_running(seat.offer.host, seat.offer.device.unit)
        seat.running = None

    def set_finalists(self, seat: Seat, layer: Layer, finalists: Sequence[Finalist]) -> None:
        self._store.set_finalists(seat.kind.target, layer, finalists)
        passed = (one for one in finalists if one.outcome.status is Status.OK)
        best = {
            one.trial.method: one.trial
            for one in sorted(passed, key=lambda one: -score_us(one.outcome, seat.kind.target))
        }
        news = {
            (seat.kind, layer, method): trial.params
            for method, trial in best.items()
            if not trial.is_default and self._lent.get((seat.kind, layer, method)) != trial.params
        }
        if news:
            self._lent |= news
            self._news.append(
                pickle.dumps([(kind.target, *key, params) for (kind, *key), params in news.items()])
            )

    def set_peak_rates(self, seat: Seat, peak_rates: Mapping[str, float]) -> None:
        self._store.set_peak_rates(seat.kind.target, peak_rates)

    def peak_rates(self, seat: Seat) -> dict[str, float]:
        return self._store.peak_rates(seat.kind.target)

    def past(self, seat: Seat, layer: Layer, methods: Sequence[str]) -> Past:
        return self._store.past(seat.kind.target, layer, methods)
