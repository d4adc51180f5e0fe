"""`tuner explain`: what each method would do with a layer, found without a device."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from tuner.errors import NotApplicable
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import format_size
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.space import format_params
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import METHOD_NAMES, find_method
from tuner.kernels.methods.spaces import make_space
from tuner.reports.analysis.frames import result_row
from tuner.reports.analysis.names import Labeller
from tuner.reports.text.blocks import Block, Grid, Heading
from tuner.reports.wording import counted, digits, duration
from tuner.results.devices import Scope, gather
from tuner.results.layers import in_order
from tuner.selection.acl import RULES, acl_pick, acl_target
from tuner.table.baseline import given_table, open_results

JSON_VERSION = 1

_IN_FULL = 3  # layers, past which each gets one line unless it was asked for

Data = dict[str, Any]


def explain(
    layers: Iterable[Layer], db: str | os.PathLike[str] | None, scope: Scope, gpu: str | None
) -> Data:
    """Plans are each method's default: on the database's device if it has just one, else on a generic GPU.

    ACL's rules are for `gpu`, or else for that device, or else for a Mali-G77.
    """
    devices = []
    if db is not None:
        _, within = given_table(db, scope)
        with open_results(db) as store:
            devices = gather(store, within)
    ours = [results.target for results in devices if results.target.runs_ours]
    target = ours[0] if len(ours) == 1 else Target()
    gpu = gpu or (target.name if len(ours) == 1 else "G77")
    methods = in_order(find_method(name).name for name in scope.methods or METHOD_NAMES)
    measured: dict[Layer, list[Data]] = defaultdict(list)
    for results in devices:
        for result in results.by_layer:
            tried = (entry for entry in result.entries.values() if entry.outcome)
            measured[result.layer] += [
                {"device": results.label, **result_row(results, result, entry)} for entry in tried
            ]
    return {
        "format": "tuner-explain",
        "version": JSON_VERSION,
        "device": target.name,
        "acl_target": acl_target(gpu),
        "layers": [
            {
                "name": layer.name,
                "layer": layer.to_columns(),
                "output_shape": layer.output_shape,
                "operations": layer.operations,
                "methods": [_method(layer, method, target) for method in methods],
                "acl": {rule: acl_pick(layer, rule, gpu, scope.limits.fast_math) for rule in RULES},
                "measured": measured[layer],
            }
            for layer in layers
        ],
    }


def explanation(explained: Data, layers: Sequence[Layer], label: Labeller, *, asked: bool) -> Iterator[Block]:
    """`layers` are those that were explained, and `asked` is whether the user chose them."""
    pairs = list(zip(explained["layers"], map(label, layers), strict=True))
    for model in explained["models"]:
        yield from _model_blocks(model)
    if not layers:
        return
    if asked or len(layers) <= _IN_FULL:
        yield f"Each method's default plan, for this device: {explained['device']}."
        for data, name in pairs:
            yield from _layer_blocks(data, name, explained["acl_target"])
        return
    titles = ["layer", "methods that apply", "ACL picks", "measured winner"]
    rows = [(name, *_in_brief(data)) for data, name in pairs]
    columns = len(titles) - (not any(row[-1] for row in rows))
    yield (
        f"{counted(len(layers), 'layer')}, for this device: {explained['device']}. The picks of Arm Compute "
        f"Library (ACL) are by its rule {RULES[-1]}, for {explained['acl_target']}."
    )
    yield Grid(titles[:columns], "<" * columns, [row[:columns] for row in rows])
    yield "Add --layer TEXT or --top N for each method's plan, or the reason why it does not apply."


def _model_blocks(model: Data) -> Iterator[Block]:
    if model["refusal"]:
        yield f"{model['name']} has no steps, since it cannot be run whole: {model['refusal']}."
        return
    yield Heading(f"{model['name']}: {counted(len(model['steps']), 'step')} on {model['device']}")
    for number, step in enumerate(model["steps"], 1):
        made_by = ", ".join(step["passes"]) or "the reader"
        lines = [*step["lines"], f"made by {made_by}"]
        lines += [f"measured at {duration(step['time_us'])}"] * bool(step["time_us"])
        yield Grid([str(number), f"{step['name']}: {step['work']}"], "><", [("", line) for line in lines])
    if elsewhere := [(one["name"], one["reason"]) for one in model["elsewhere"]]:
        yield Grid(["ONNX Runtime's part", "why"], "<<", elsewhere)


def _in_brief(data: Data) -> tuple[str, str, str]:
    taking = [one["method"] for one in data["methods"] if one["applies"]]
    others = [one["method"] for one in data["methods"] if not one["applies"]]
    applying = ", ".join(taking) or "none"
    if len(others) < len(taking) > 2:
        applying = f"all but {', '.join(others)}" if others else "all"
    winners = dict.fromkeys(row["method"] for row in data["measured"] if row["best"])
    return applying, data["acl"][RULES[-1]], ", ".join(winners)


def _method(layer: Layer, method: str, target: Target) -> Data:
    try:
        params = make_space(layer, method, target).default or {}
        plan = make_plan(layer, method, params, target)
    except NotApplicable as refusal:
        why = {"status": str(refusal.status), "stage": refusal.stage, "reason": refusal.reason}
        return {"method": method, "applies": False, **why}
    return {
        "method": method,
        "applies": True,
        "params": dict(params),
        "workspace_bytes": plan.workspace_bytes,
        "operations": plan.operations,
        "stages": [*_stages(plan, plan.prepare, once=True), *_stages(plan, plan.run, once=False)],
    }


def _stages(plan: Plan, launches: Sequence[Launch], *, once: bool) -> Iterator[Data]:
    """A long launch is split into several, which are one stage here."""
    for (name, args), parts in groupby(launches, lambda launch: (launch.stage, launch.args)):
        written, *read = (plan.buffer(arg) for arg in args if isinstance(arg, str))
        yield {
            "stage": name,
            "once": once,
            "reads": {buffer.name: buffer.shape for buffer in read},
            "writes": {written.name: written.shape},
            "operations": sum(launch.operations for launch in parts),
        }


def _layer_blocks(data: Data, name: str, gpu: str) -> Iterator[Block]:
    shape = Layer.from_columns(data["layer"]).describe()
    yield Heading(f"{name}: {shape}" if data["name"] else shape)
    picks = ", ".join(f"{rule} picks {method}" for rule, method in data["acl"].items())
    acl = f"Of Arm Compute Library's rules for {gpu}, {picks}."
    yield f"Output {_shape(data['output_shape'])}, {data['operations']:,} operations. {acl}"
    verdicts, stages = [], []
    for one in data["methods"]:
        if not one["applies"]:
            verdicts.append((one["method"], "no", "", "", f"{one['stage']}: {one['reason']}"))
            continue
        cost = format_size(one["workspace_bytes"]), f"{one['operations']:,}"
        verdicts.append((one["method"], "yes", *cost, format_params(one["params"])))
        passes = Counter(
            (stage["stage"] + " (once)" * stage["once"], _buffers(stage["reads"]), _buffers(stage["writes"]))
            for stage in one["stages"]
        )
        for (stage, reads, writes), count in passes.items():
            stages.append((one["method"], stage + f" ({count} times)" * (count > 1), reads, writes))
    yield Grid(("method", "applies", "workspace", "operations", "parameters, or why not"), "<<>><", verdicts)
    if stages:
        yield Grid(("method", "stage", "reads", "writes"), "<<<<", stages)
    if data["measured"]:
        yield Grid(
            ("measured on", "method", "us", "status"), "<<><", list(map(_measured_row, data["measured"]))
        )


def _measured_row(row: Data) -> tuple[str, ...]:
    words = {"best": "winner", "tied": "tied", "stale": "stale"}
    notes = [row["status"], *(word for flag, word in words.items() if row[flag])]
    return row["device"], row["method"], digits(row["time_us"]), ", ".join(notes)


def _shape(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def _buffers(shapes: Data) -> str:
    return ", ".join(f"{name} {_shape(shape)}" for name, shape in shapes.items())
