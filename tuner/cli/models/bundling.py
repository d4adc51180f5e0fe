"""`tuner export --whole`."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path

from tuner.cli.models.tables import stored_table
from tuner.cli.models.variants import Variant
from tuner.compiler.choosing import for_models
from tuner.compiler.lowering import lowered
from tuner.compiler.packing import Packings
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import tuned_layers
from tuner.device.children.binaries import compiled_programs
from tuner.device.discovery.self_test import absent, list_devices
from tuner.device.listing import Device, candidates
from tuner.errors import InputError
from tuner.escape import terminal_text
from tuner.files import located
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.plan import ITEM_BYTES
from tuner.kernels.core.tensor import ELEMENTS
from tuner.model.checking import checked_plan
from tuner.reports.analysis.names import network_labels
from tuner.reports.exports.bundle import check_folder, write_models
from tuner.runtime.models import BundledModel
from tuner.runtime.store import check_weight_bytes
from tuner.table.table import Table, untuned_table


def export_models(
    variants: Sequence[Variant],
    db: str | None,
    device: str | None,
    limits: Limits,
    folder: Path,
    remote: str | None = None,
    runner: Path | None = None,
) -> list[str]:
    """Exports for a device of the database, or else for the strongest. Returns a line for each model.

    The device must be in this machine or in the `remote` one, since every plan is checked on it.
    """
    check_folder(folder)
    if db:
        table = stored_table(db, device, limits)
        found = _like(table, list_devices(remote, runner), remote)
        table = table if found.target.identity == table.target.identity else table.on(found.target)
    else:
        found = candidates(list_devices(remote, runner), device)[0]
        table = untuned_table(found.target, limits)
    target, table = table.target, for_models(table)
    for variant in variants:  # before the checks on the device, which can take minutes
        layers = tuned_layers(final_steps(variant.graph, target))
        check_weight_bytes(
            sum(math.prod(one.weight_shape) * ITEM_BYTES[ELEMENTS[one.dtype]] for one in layers)
        )
    names = network_labels([variant.name for variant in variants])  # a bundle is shipped to others
    packings = {variant.source: Packings() for variant in variants}
    # The sizes that were tuned go first, since the others follow their packing.
    order = sorted(range(len(variants)), key=lambda at: -_measured_steps(variants[at], table))
    bundled = {
        at: _bundled(variants[at], names[variants[at].name], table, found, packings[variants[at].source])
        for at in order
    }
    models = [bundled[at] for at in sorted(bundled)]
    binaries = compiled_programs(found, [one.plan.plan for one in models])
    write_models(target, models, folder, table.limits, binaries)
    return [
        f"{one.name}: from {', '.join(one.plan.inputs)} to {', '.join(one.plan.outputs)}; "
        f"{sum(step.tuned for step in one.plan.steps)} of {len(one.plan.steps)} steps tuned for {target.name}"
        + f"; its real inputs keep {len(variant.graph.unfit)} in f32"
        * bool(variant.graph.unfit)
        for one, variant in zip(models, variants, strict=True)
    ]


def _like(table: Table, devices: Sequence[Device], remote: str | None) -> Device:
    """Returns the table's device, under the table's driver if that is at hand."""
    same = [one for one in devices if one.target.model == table.target.model]
    if not same:
        raise InputError(f"a model is checked before it is bundled, and {absent(table.target.name, remote)}")
    return max(same, key=lambda one: one.target.identity == table.target.identity)


def _measured_steps(variant: Variant, table: Table) -> int:
    steps = lowered(final_steps(variant.graph, table.target), table)
    return sum(one.choice.source == "measured" for one in steps)


def _bundled(variant: Variant, name: str, table: Table, device: Device, packings: Packings) -> BundledModel:
    with located(variant.source):
        plan = checked_plan(variant.graph, final_steps(variant.graph, table.target), table, device, packings)
    for fallback in plan.fallbacks:
        warnings.warn(terminal_text(f"{name}: on {table.target.name}, {fallback}"), stacklevel=3)
    return BundledModel(name=name, dtype=variant.graph.dtype, checked=True, plan=plan)
