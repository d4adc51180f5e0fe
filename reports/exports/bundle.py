"""Layers or models as a folder that a C or C++ program builds in: plans, the runtime and a CMake file."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits, format_size
from tuner.kernels.core.plan import Buffer, Plan
from tuner.kernels.core.target import Target
from tuner.kernels.core.watchdog import at_speed
from tuner.kernels.methods.plans import make_plan
from tuner.reports.output import json_text, write_files
from tuner.reports.wording import counted
from tuner.runtime.bundle import VERSION, BundledLayer, bundle_bytes
from tuner.runtime.models import BundledModel
from tuner.runtime.sources import runtime_files
from tuner.runtime.store import Binaries
from tuner.table.choice import Choice
from tuner.table.lookup import require_loaded
from tuner.table.table import Table

PLANS, MANIFEST = "plans.bin", "manifest.json"

# Gives checked choices for the layers that it can run on the table's device, and what compiles there.
CheckChoices = Callable[
    [Table, Sequence[Layer]], tuple[Mapping[Layer, Choice], Callable[[Sequence[Plan]], Binaries]]
]


def write_bundle(
    table: Table, layers: Iterable[Layer], folder: Path, check: CheckChoices | None = None
) -> None:
    """Equal layers become one entry, with all their names. An unmeasured one gets a predicted plan."""
    check_folder(folder)
    names: dict[Layer, list[str]] = {}
    for layer in layers:
        names.setdefault(layer, []).append(layer.name)
    target = table.target
    for layer in names:
        require_loaded(table, table.lookup(layer))
    entries = {layer: _entry(layer, own, table.lookup(layer), target) for layer, own in names.items()}
    binaries = Binaries()
    if check:
        choices, compiled = check(table, [layer for layer, entry in entries.items() if not entry.checked])
        entries |= {layer: _entry(layer, names[layer], choice, target) for layer, choice in choices.items()}
        binaries = compiled([entry.plan for entry in entries.values()])
    _warn(entries.values(), target)
    _write(folder, target, table.limits, entries.values(), (), binaries)


def write_models(
    target: Target,
    models: Sequence[BundledModel],
    folder: Path,
    limits: Limits | None = None,
    binaries: Binaries | None = None,
) -> None:
    """`limits` are those that the plans were chosen within."""
    check_folder(folder)
    _write(folder, target, limits or Limits(), (), models, binaries or Binaries())


def check_folder(folder: Path) -> None:
    ours = (folder / PLANS).exists()
    for name in ("CMakeLists.txt", MANIFEST):
        if (folder / name).exists() and not ours:
            raise InputError(f"{folder} has a {name} of its own, which -o would overwrite; name a new folder")


def _write(
    folder: Path,
    target: Target,
    limits: Limits,
    entries: Collection[BundledLayer],
    models: Sequence[BundledModel],
    binaries: Binaries,
) -> None:
    manifest = {
        "format": "tuner-bundle",
        "version": VERSION,
        "device": asdict(target),
        "limits": asdict(limits),
        "layers": list(map(_listed, entries)),
        "models": list(map(_listed_model, models)),
        "binaries": len(binaries.by_digest),
    }
    plans = bundle_bytes(target, entries, models, binaries)
    write_files(folder, [*runtime_files(), (MANIFEST, json_text(manifest)), (PLANS, plans)])


def _warn(entries: Collection[BundledLayer], target: Target) -> None:
    if guessed := sum(entry.source != "measured" for entry in entries):
        checked = ", though checked on the device" * all(entry.checked for entry in entries)
        warnings.warn(
            f"{counted(guessed, 'plan')} never measured{checked}; {MANIFEST} says which", stacklevel=3
        )
    if unchecked := sum(not entry.checked for entry in entries):
        warnings.warn(
            f"{counted(unchecked, 'plan')} not checked, since that needs {target.name} with driver "
            f"{target.driver} in this machine or in the one that --remote names; {MANIFEST} says which",
            stacklevel=3,
        )


def _entry(layer: Layer, names: Iterable[str], choice: Choice, target: Target) -> BundledLayer:
    plan = make_plan(layer, choice.method, choice.params, target)
    if plan.workspace_bytes > target.max_buffer_bytes:
        needs, most = format_size(plan.workspace_bytes), format_size(target.max_buffer_bytes)
        raise InputError(
            f"{layer.label} needs {needs} of workspace, which a bundle keeps in one buffer; "
            f"the device allows {most}. Give that as --max-workspace"
        )
    return BundledLayer(
        layer=layer,
        names=tuple(filter(None, dict.fromkeys(names))),
        method=choice.method,
        source=choice.source,
        checked=choice.checked and plan.has_digest(choice.plan_hash),
        time_us=choice.time_us,
        plan=at_speed(plan, choice.time_us, target),
    )


def _listed(entry: BundledLayer) -> dict[str, Any]:
    facts = {name: getattr(entry, name) for name in ("names", "method", "source", "checked", "time_us")}
    return facts | {"layer": entry.layer.to_columns(), "workspace_bytes": entry.plan.workspace_bytes}


def _listed_model(model: BundledModel) -> dict[str, Any]:
    def tensors(buffers: Mapping[str, Buffer]) -> list[dict[str, Any]]:
        return [
            {"name": name, "type": one.element, "shape": [*map(int, one.shape)], "bytes": int(one.size_bytes)}
            for name, one in buffers.items()
        ]

    return {
        "name": model.name,
        "dtype": model.dtype,
        "checked": model.checked,
        "inputs": tensors(model.plan.inputs),
        "outputs": tensors(model.plan.outputs),
        "device_bytes": int(model.plan.peak_bytes),
    }
