"""What `tuner sweep` adds to a sweep: sources, the bare sweep's choices, and what it says."""

import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tuner.cli import options
from tuner.cli.models.variants import Variant, fit_to_samples, is_model, read_variants, variants_of
from tuner.compiler.readers.model_file import STILL_TUNED
from tuner.db.backend.address import masked
from tuner.db.backend.database import reach
from tuner.db.devices import device_label
from tuner.db.store import Store
from tuner.device.discovery.places import Places
from tuner.device.listing import Device
from tuner.errors import InputError, Status
from tuner.escape import command_text, terminal_text
from tuner.kernels.core.layer import DTYPES, FLOAT_DTYPES, one_of
from tuner.kernels.core.network import Network
from tuner.kernels.core.problem import StepProblem
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import applies
from tuner.reports.text.blocks import Grid, Heading, as_text
from tuner.reports.text.winners import format_winners, noun_of, stored_results
from tuner.reports.wording import counted, duration, ratio
from tuner.results.layers import UNCONFIRMED, UNMEASURED, Result
from tuner.sources import load_networks
from tuner.sweep.models import NamedGraph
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
    as_written: bool,
    **reading: Any,
) -> bool:
    """Prints the winners, and returns whether every layer has one. `reading` is for `load_networks`."""
    if whole and settings.library:
        raise InputError("--whole is for our own kernels; give the model without it to tune a library")
    if whole and as_written:
        raise InputError("give --whole or --as-written, not both")
    if whole:
        variants, networks = _whole_models(sources, **reading), list[Network]()
    elif as_written or settings.library or not sources:
        variants, networks = [], load_networks(sources or _BARE[False][0], **reading)
    else:
        variants, networks = _models_and_layers(sources, **reading)
    reach(db)
    fit_to_samples(variants)
    with open_devices(places) as devices, Store(db, create=True) as store:
        targets = [devices.target] if isinstance(devices, Device) else devices.targets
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
        _say(f"Tuning on {listed}." + f" Distinct layers: {len(set(layers)):,}." * bool(layers))
        models = [NamedGraph(one.name, one.graph) for one in variants]
        try:
            swept = sweep(networks, devices, store, settings, progress=True, started=started, models=models)
        except KeyboardInterrupt:
            _say("Interrupted. Every finished trial is stored; the same command goes on from here.")
            raise
        found = {
            one.target: stored_results(store, one.target, swept.problems, settings.limits)
            for one in swept.tables
        }
    if swept.members:
        _say(_devices_text(swept))
    print(_winners_text(found, settings, db), flush=True)
    if swept.timings:
        print(_timings_text(swept), flush=True)
    by_layer = [result for own in found.values() for result in own]
    _say(_closing_text(swept, by_layer, settings, time.monotonic() - started))
    return all(result.winner for result in by_layer)


def _whole_models(
    sources: Sequence[str], dtypes: Sequence[str], layouts: Sequence[str], inputs: Sequence[str]
) -> list[Variant]:
    if layouts:
        raise InputError("--layout does not go with --whole: a whole model runs in NHWC, whatever its file's")
    return read_variants(sources, dtypes, inputs)


def _models_and_layers(
    sources: Sequence[str], dtypes: Sequence[str], layouts: Sequence[str], inputs: Sequence[str]
) -> tuple[list[Variant], list[Network]]:
    """A model that `Model` would not run, as it is or as it is asked for, has its own layers tuned."""
    variants, others, causes = list[Variant](), list[str](), dict[str, str]()
    floats = all(one_of("type", dtype, DTYPES) in FLOAT_DTYPES for dtype in dtypes)
    for source in sources:
        try:
            if not is_model(source):
                others.append(source)
            elif layouts or not floats:
                raise InputError("a whole model runs in NHWC, and in f32 or f16")
            else:
                variants += list(variants_of(source, dtypes, inputs, shared_inputs=len(sources) > 1))
        except InputError as error:
            others.append(source)
            causes[source] = str(error).removeprefix(f"{source}: ").removesuffix(f"; {STILL_TUNED}")
    taken = {name for one in variants for name in ("", *one.graph.inputs)}
    networks = load_networks(
        others, dtypes=dtypes, layouts=layouts, inputs=inputs, known_inputs=taken, refusals=causes
    )
    for source, cause in causes.items():
        _say(terminal_text(f"{source}: {cause}. Its convolution layers are tuned as they are written."))
    return variants, networks


def _timings_text(swept: Swept) -> str:
    targets, rows = [one.target for one in swept.tables], []
    for target, one in swept.timings:
        times = duration(one.before_us), duration(one.after_us), ratio(one.before_us / one.after_us)
        rows.append((one.name + f" on {device_label(target, targets)}" * (len(targets) > 1), *times))
    return "\n" + as_text([Grid(("model", "before", "after", "gain"), "<>>>", rows)]).rstrip()


def _winners_text(found: Mapping[Target, Sequence[Result]], settings: Settings, db: str) -> str:
    parts, retime = [], options.command("check", db, "--update")
    for target, by_layer in found.items():
        if len(found) > 1:
            heading = Heading(f"{device_label(target, list(found))}, driver {target.driver}", 1)
            parts.append(as_text([heading]).rstrip())
        parts.append(format_winners(by_layer, settings.limits, settings.methods, settings.library, retime))
    return "\n\n".join(parts)


def _closing_text(swept: Swept, by_layer: Sequence[Result], settings: Settings, seconds: float) -> str:
    text = f"{counted(swept.trials, 'new configuration')} in {seconds:.1f} s"
    text += f", of which the finals took {swept.finals_s:.1f} s." if swept.finals_s else "."
    command = command_text(["tuner", *(masked(arg) for arg in sys.argv[1:] if arg != "--retry-failed")])
    undone = sum(_undone(one, settings) for one in by_layer)
    if settings.time_s is not None and (undone or seconds > 0.8 * settings.time_s):
        counts = [entry.trials for one in by_layer for entry in one.entries.values() if entry.trials]
        if undone:
            layers = counted(len(by_layer), noun_of(one.problem for one in by_layer))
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


def _undone(result: Result, settings: Settings) -> bool:
    """Says whether a layer's method is untried, or the finals are still owed."""
    if isinstance(result.problem, StepProblem):
        tried = [entry.status for entry in result.entries.values() if entry.trials]
        return result.stale or not (result.winner or (tried and UNCONFIRMED not in tried))
    entries = [
        result.entries.get(method)
        for method in settings.methods
        if applies(result.problem, method, settings.library)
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
