"""What `tuner sweep` adds to a sweep: sources, the bare sweep's choices, and what it says."""

import math
import shlex
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tuner.db.backend.address import masked
from tuner.db.backend.database import reach
from tuner.db.devices import device_label
from tuner.db.store import Store
from tuner.device.discovery.listing import Listed
from tuner.device.discovery.places import Places
from tuner.errors import InputError
from tuner.kernels.core.target import Target
from tuner.kernels.methods import applies
from tuner.reports.text.blocks import Grid, Heading, as_text, counted, ratio
from tuner.reports.text.winners import format_winners, standings_of
from tuner.results.layers import UNCONFIRMED, UNMEASURED, Standing
from tuner.sources import load_networks
from tuner.sweep.retries import worth_retrying
from tuner.sweep.settings import DEFAULT_TRIALS, Settings
from tuner.tuning import Swept, engage, sweep

_TUNED = 2  # trials of one method on a layer: its default, and at least one more
_BARE = {False: (("winograd-small",), 3), True: (("winograd-small", "winograd-large", "srgan"), 10)}


def run_sweep(
    sources: Sequence[str],
    db: str,
    places: Places,
    settings: Settings,
    started: float,
    **reading: Sequence[str],
) -> bool:
    """Prints the winners, and returns whether every layer has one. `reading` is for `load_networks`."""
    networks = load_networks(sources or _BARE[False][0], **reading)
    if not any(network.layers for network in networks):
        reasons = {skipped.reason for network in networks for skipped in network.skipped}
        raise InputError(
            "there is no convolution that can be tuned" + "".join(f"; {r}" for r in sorted(reasons))
        )
    reach(db)
    with engage(places) as devices, Store(db, create=True) as store:
        targets = [devices.target] if isinstance(devices, Listed) else devices.targets
        if not sources:
            sets, minutes = _BARE[all(target.kind == "gpu" for target in targets)]
            networks = load_networks(sets, **reading)
            limit = ""
            if settings.time_s is None:
                settings = replace(settings, time_s=60 * minutes, trials=settings.trials or DEFAULT_TRIALS)
                limit = f" for at most {minutes} minutes"
            _say(f"No source given: sweeping {', '.join(sets)}{limit}.")
        layers = [layer for network in networks for layer in network.layers]
        names = Counter(device_label(target, targets) for target in targets)
        listed = ", ".join(f"{count} x " * (count > 1) + name for name, count in names.items())
        _say(f"Tuning on {listed}. Distinct layers: {len(set(layers)):,}.")
        try:
            swept = sweep(networks, devices, store, settings, progress=True, started=started)
        except KeyboardInterrupt:
            _say("Interrupted. Every finished trial is stored; the same command goes on from here.")
            raise
        found = {one.target: standings_of(store, one.target, layers, settings.limits) for one in swept.tables}
    if swept.crew:
        _say(_crew_text(swept))
    print(_winners_text(found, settings), flush=True)
    standings = [standing for own in found.values() for standing in own]
    _say(_closing_text(swept, standings, settings, time.monotonic() - started))
    return all(standing.winner for standing in standings)


def _winners_text(found: Mapping[Target, Sequence[Standing]], settings: Settings) -> str:
    parts = []
    for target, standings in found.items():
        if len(found) > 1:
            heading = Heading(f"{device_label(target, list(found))}, driver {target.driver}", 1)
            parts.append(as_text([heading]).rstrip())
        parts.append(format_winners(standings, settings.limits))
    return "\n\n".join(parts)


def _closing_text(swept: Swept, standings: Sequence[Standing], settings: Settings, seconds: float) -> str:
    text = f"{swept.trials:,} new configurations in {seconds:.1f} s"
    text += f", of which the finals took {swept.finals_s:.1f} s." if swept.finals_s else "."
    command = shlex.join(["tuner", *(masked(arg) for arg in sys.argv[1:] if arg != "--retry-failed")])
    if settings.time_s is not None and seconds > 0.8 * settings.time_s:
        if undone := sum(_undone(one, settings) for one in standings):
            text += f" The time was too short to tune {undone:,} of {counted(len(standings), 'layer')}."
        return f"{text} To go on, run: {command}"
    failed = (entry.outcome for one in standings if not one.winner for entry in one.entries.values())
    if any(outcome and worth_retrying([outcome], forced=False) for outcome in failed):
        text += f" The machine may have caused the failures. To try again, run: {command} --retry-failed"
    return text


def _undone(standing: Standing, settings: Settings) -> bool:
    """Whether a method is untried, no finals were held, or the search has hardly gone beyond the defaults."""
    entries = [standing.entries.get(method) for method in settings.methods if applies(standing.layer, method)]
    if any(entry is None or entry.status == UNMEASURED for entry in entries) or standing.stale:
        return True
    if standing.winner is None:
        return any(entry and entry.status == UNCONFIRMED for entry in entries)
    return max((entry.trials for entry in entries if entry), default=math.inf) < min(
        _TUNED, settings.trial_cap
    )


def _crew_text(swept: Swept) -> str:
    rows = []
    for seat in swept.crew:
        notes = [f"slow: {ratio(seat.lag)} its twins' time"] * bool(seat.lag) + ["lost"] * seat.lost
        rows.append((seat.offer.name, seat.kind.target.name, f"{seat.trials:,}", "; ".join(notes)))
    return as_text([Grid(("place", "device", "trials", ""), "<<><", rows)])


def _say(text: str) -> None:
    print(text, file=sys.stderr)
