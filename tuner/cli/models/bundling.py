"""`tuner export` of whole models, as a bundle or as an ONNX file for our provider."""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tuner.cli.models.tables import stored_table
from tuner.cli.models.variants import Variant
from tuner.compiler.choosing import for_models
from tuner.compiler.lowering import lowered
from tuner.compiler.packing import Packings
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import tuned_layers
from tuner.compiler.readers.formats import open_model
from tuner.device.children.binaries import compiled_programs
from tuner.device.discovery.self_test import absent, list_devices
from tuner.device.listing import Device, candidates
from tuner.errors import InputError
from tuner.escape import terminal_text
from tuner.files import located, needs_extra, read_source
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.plan import ITEM_BYTES
from tuner.kernels.core.tensor import ELEMENTS
from tuner.model.checking import checked_plan
from tuner.reports.analysis.names import network_labels
from tuner.reports.exports.bundle import check_folder, write_models
from tuner.reports.output import deliver
from tuner.reports.wording import counted
from tuner.runtime.bundle import bundle_bytes
from tuner.runtime.models import BundledModel
from tuner.runtime.store import Binaries, check_weight_bytes
from tuner.table.table import Table, untuned_table


class Destination(NamedTuple):
    """The device must be in this machine or in the `remote` one, since every plan is checked on it."""

    table: Table
    device: Device

    @classmethod
    def find(
        cls, db: str | None, device: str | None, limits: Limits, remote: str | None, runner: Path | None
    ) -> "Destination":
        """It is a device of the database, or else the strongest."""
        if db:
            table = stored_table(db, device, limits)
            found = _like(table, list_devices(remote, runner), remote)
            table = table if found.target.identity == table.target.identity else table.on(found.target)
        else:
            found = candidates(list_devices(remote, runner), device)[0]
            table = untuned_table(found.target, limits)
        return cls(for_models(table), found)


def export_models(variants: Sequence[Variant], to: Destination, folder: Path) -> list[str]:
    """Returns a line for each model."""
    for one in (one for one in variants if one.elsewhere):
        causes = "; ".join(dict.fromkeys(visit.reason for visit in one.elsewhere))
        raise InputError(
            f"ONNX Runtime must run a part of {one.source} ({causes}), so export it with --format onnx"
        )
    for source in (one.source for one in variants if one.part):
        raise InputError(f"{source} runs in parts, so export it with --format onnx")
    check_folder(folder)
    models, binaries = _checked(variants, to)
    write_models(to.table.target, models, folder, to.table.limits, binaries)
    return _lines(models, variants, to)


def export_onnx(variants: Sequence[Variant], to: Destination, output: Path) -> list[str]:
    """Parts whose sizes depend on data stay in ONNX Runtime, since a bundle has a plan for each size."""
    source, path = variants[0].source, Path(variants[0].source).expanduser()
    if len({(one.source, one.graph.asked) for one in variants}) > 1:
        raise InputError("an ONNX file holds one model, in one type")
    if output.exists() and output.samefile(path):
        raise InputError(f"{output} is the model that is read, which -o would overwrite")
    with located(source), needs_extra("onnxruntime"):
        from tuner.compiler.readers.onnx.parsing import parse
        from tuner.compiler.readers.onnx.partition import contexts
    by_part = defaultdict[object, dict[object, Variant]](dict)
    for one in (one for one in variants if not one.part or not one.part.lengths):
        sizes = tuple(x.shape for x in one.graph.inputs.values())
        by_part[one.part and one.part.key].setdefault(sizes, one)
    if not by_part:
        raise InputError(
            f"the sizes in {source} vary from run to run, so run it with tuner.inference_session"
        )
    if None in by_part and len(by_part) > 1:
        raise InputError(f"{source} runs whole at only some of these sizes, so export them apart")
    lines, contents = [], {}
    for own in (list(one.values()) for one in by_part.values()):
        models, binaries = _checked(own, to)
        contents[own[0].part] = bundle_bytes(to.table.target, (), models, binaries)
        lines += _lines(models, own, to)
    if parts := {part: content for part, content in contents.items() if part}:
        made = contexts.with_contexts(next(iter(parts)).facts.model, parts)
    else:
        data, kind = read_source(path)
        plain = parse(data) if kind == "onnx" else contexts.from_ports(open_model(path))
        made = contexts.as_one_node(plain, contents[None])
    if all(one.sizes == variants[0].sizes for one in variants):
        contexts.pin_sizes(made, variants[0].sizes)
    deliver(made.SerializeToString(), output)
    left = sum(node.op_type != "EPContext" for node in made.graph.node)
    return lines + [f"{counted(left, 'node')} left to ONNX Runtime's CPU provider"] * bool(left)


def _checked(variants: Sequence[Variant], to: Destination) -> tuple[list[BundledModel], Binaries]:
    table, found, target = to.table, to.device, to.table.target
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
    return models, compiled_programs(found, [one.plan.plan for one in models])


def _lines(models: Sequence[BundledModel], variants: Sequence[Variant], to: Destination) -> list[str]:
    target = to.table.target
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
