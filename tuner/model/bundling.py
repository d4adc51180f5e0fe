"""`tuner export --whole`."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path

from tuner.device.opencl.executor import Executor
from tuner.device.opencl.platforms import devices
from tuner.device.opencl.shared import shared_executor
from tuner.errors import InputError
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.plan import ITEM_BYTES
from tuner.kernels.core.tensor import ELEMENTS
from tuner.model.choosing import by_shape, plan_for
from tuner.model.tables import local_table
from tuner.model.variants import Variant
from tuner.reports.analysis.names import network_labels
from tuner.reports.exports.bundle import check_folder, write_models
from tuner.runtime.models import BundledModel, check_weight_bytes
from tuner.sources.files import located
from tuner.table.table import Table


def export_models(
    variants: Sequence[Variant], db: str | None, device: str | None, limits: Limits, folder: Path
) -> list[str]:
    """For a device of the database, or without one, for a device of this machine. Returns a line a model."""
    check_folder(folder)
    table, executor = _tuned(db, device, limits) if db else _untuned(device, limits)
    target, table = table.target, by_shape(table)
    for variant in variants:  # before the checks on the device, which can take minutes
        count = sum(math.prod(layer.weight_shape) for layer in variant.network([target]).layers)
        check_weight_bytes(count * ITEM_BYTES[ELEMENTS[variant.graph.dtype]])
    names = network_labels([variant.name for variant in variants])  # a bundle is shipped to others
    models = [_bundled(variant, names[variant.name], table, executor) for variant in variants]
    write_models(target, models, folder, limits)
    if executor is None:
        needs = f"{target.name} with driver {target.driver} in this machine"
        warnings.warn(f"nothing was checked, since that needs {needs}", stacklevel=2)
    return [
        f"{one.name}: from {', '.join(one.plan.inputs)} to {', '.join(one.plan.outputs)}; "
        f"{one.plan.sources.count('measured')} of {len(one.plan.sources)} layers tuned for {target.name}"
        for one in models
    ]


def _tuned(db: str, device: str | None, limits: Limits) -> tuple[Table, Executor | None]:
    from tuner.db.devices import one_device
    from tuner.db.store import Store

    with Store(db) as store:
        if not (target := one_device(store.targets(), device)).runs_ours:
            raise InputError(
                "imported times and a library's come with no kernels, so there is nothing to bundle"
            )
        table = Table.from_store(store, target, limits)
    here = [found for one, found in devices().items() if one.target.identity == target.identity]
    return table, shared_executor(here[0], table) if here else None


def _untuned(device: str | None, limits: Limits) -> tuple[Table, Executor]:
    table = local_table(None, device, limits)
    return table, shared_executor(device, table)


def _bundled(variant: Variant, name: str, table: Table, executor: Executor | None) -> BundledModel:
    with located(variant.source):
        plan = plan_for(variant.graph, table, executor)
    return BundledModel(name=name, dtype=variant.graph.dtype, checked=executor is not None, plan=plan)
