"""What `tuner sweep` adds to a sweep: sources, the bare sweep's choices, and what it says."""

import shlex
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tuner.cli import options
from tuner.cli.models.variants import Variant, read_variants
from tuner.db.backend.address import masked
from tuner.db.backend.database import reach
from tuner.db.devices import device_label
from tuner.db.store import Store
from tuner.device.discovery.places import Places
from tuner.device.listing import Device
from tuner.errors import InputError, Status
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import applies
from tuner.reports.text.blocks import Grid, Heading, as_text
from tuner.reports.text.winners import format_winners, stored_results
from tuner.reports.wording import counted, ratio
from tuner.results.layers import UNCONFIRMED, UNMEASURED, LayerResult
from tuner.sources import load_networks
from tuner.sweep.retries import worth_retrying
from tuner.sweep.settings import DEFAULT_TRIALS, Settings
from tuner.tuning import Swept, open_devices, sweep

_TUNED = 1.5  # trials for each layer and method, on average
# Sets and minutes, by whether the device is a GPU. A GPU's are varied enough for a rule, and fit a phone.
_BARE = {
    False: (("winograd-small",), 3),
    True: (("resnet50", "mobilenet-v2", "vgg16", "winograd-large"), 10),
}


def run_sweep(
    sources: Sequence[str],
    db: str,
    places: Places,
    settings: Settings,
    started: float,
    *,
    whole: bool,
    **reading: Any,
) -> bool:
    """Prints the winners, and returns whether every layer has one. `reading` is for `load_networks`."""
    if whole and settings.library:
        raise InputError("--whole is for our own kernels; give the model without it to tune a library")
    variants = _whole_models(sources, **reading) if whole else []
    networks = [] if whole else load_networks(sources or _BARE[False][0], **reading)
    reach(db)
    with open_devices(places) as devices, Store(db, create=True) as store:
        targets = [devices.target] if isinstance(devices, Device) else devices.targets
        networks += [variant.network(targets) for variant in variants]
        if not sources:
            sets, minutes = _BARE[all(target.kind == "gpu" for target in targets)]
            networks = load_networks(sets, **reading)
            limit = ""
            if settings.time_s is None:
                settings = replace(settings, time_s=60 * minutes, trials=settings.trials or DEFAULT_TRIALS)
                limit = f" for at most {minutes} minutes"
            _say(f"No source given: sweeping {', '.join(sets)}{limit}.")
        layers = [layer for network in networks for layer in network.layers]
        if not layers:
            raise InputError("there is no convolution to tune; `tuner run` runs the model as it is")
        names = Counter(device_label(target, targets) for target in targets)
        listed = ", ".join(f"{count} x " * (count > 1) + name for name, count in names.items())
        _say(f"Tuning on {listed}. Distinct layers: {len(set(layers)):,}.")
        try:
            swept = sweep(networks, devices, store, settings, progress=True, started=started)
        except KeyboardInterrupt:
            _say("Interrupted. Every finished trial is stored; the same command goes on from here.")
            raise
        found = {
            one.target: stored_results(store, one.target, layers, settings.limits) for one in swept.tables
        }
    if swept.members:
        _say(_devices_text(swept))
    print(_winners_text(found, settings, db), flush=True)
    by_layer = [result for own in found.values() for result in own]
    _say(_closing_text(swept, by_layer, settings, time.monotonic() - started))
    return all(result.winner for result in by_layer)


def _whole_models(
    sources: Sequence[str], dtypes: Sequence[str], layouts: Sequence[str], inputs: Sequence[str]
) -> list[Variant]:
    if layouts:
        raise InputError("--layout does not go with --whole: a whole model runs in NHWC, whatever its file's")
    return read_variants(sources, dtypes, inputs)


def _winners_text(found: Mapping[Target, Sequence[LayerResult]], settings: Settings, db: str) -> str:
    parts, retime = [], options.command("check", db, "--update")
    for target, by_layer in found.items():
        if len(found) > 1:
            heading = Heading(f"{device_label(target, list(found))}, driver {target.driver}", 1)
            parts.append(as_text([heading]).rstrip())
        parts.append(format_winners(by_layer, settings.limits, settings.methods, settings.library, retime))
    return "\n\n".join(parts)


def _closing_text(swept: Swept, by_layer: Sequence[LayerResult], settings: Settings, seconds: float) -> str:
    text = f"{counted(swept.trials, 'new configuration')} in {seconds:.1f} s"
    text += f", of which the finals took {swept.finals_s:.1f} s." if swept.finals_s else "."
    command = shlex.join(["tuner", *(masked(arg) for arg in sys.argv[1:] if arg != "--retry-failed")])
    undone = sum(_undone(one, settings) for one in by_layer)
    if settings.time_s is not None and (undone or seconds > 0.8 * settings.time_s):
        counts = [entry.trials for one in by_layer for entry in one.entries.values() if entry.trials]
        if undone:
            layers = counted(len(by_layer), "layer")
            text += (
                f" The time was too short to try every method and hold the finals on {undone:,} of {layers}."
            )
        elif sum(counts) < min(_TUNED, settings.trial_cap) * len(counts):
            text += " The time was too short to try much beyond the defaults."
        return f"{text} To go on, run: {command}"
    lost = (entry.outcome for one in by_layer if not one.winner for entry in one.entries.values())
    if failed := {one.status for one in lost if one and worth_retrying([one], forced=False)}:
        late = " with a longer --deadline" * bool(failed & {Status.TIMEOUT, Status.BUILD_TIMEOUT})
        text += (
            f" The machine may have caused the failures. To try again, run{late}: {command} --retry-failed"
        )
    return text


def _undone(result: LayerResult, settings: Settings) -> bool:
    """Says whether a method is untried, or the finals are still owed."""
    entries = [
        result.entries.get(method)
        for method in settings.methods
        if applies(result.layer, method, settings.library)
    ]
    waiting = (UNMEASURED,) if result.winner else (UNMEASURED, UNCONFIRMED)
    return result.stale or any(not (entry and entry.trial) or entry.status in waiting for entry in entries)


def _devices_text(swept: Swept) -> str:
    rows = []
    for one in swept.members:
        notes = [f"slow: {ratio(one.slowness)} the others' time"] * bool(one.slowness) + ["lost"] * one.lost
        rows.append((one.offer.label, one.kind.target.name, f"{one.trials:,}", "; ".join(notes)))
    return as_text([Grid(("place", "device", "trials", ""), "<<><", rows)])


def _say(text: str) -> None:
    print(text, file=sys.stderr)
