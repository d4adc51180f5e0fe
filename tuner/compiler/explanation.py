"""A model's final steps in printed form, each with the passes that made it."""

from collections import Counter
from typing import NamedTuple

from tuner.compiler.graph.builder import Graph
from tuner.compiler.lowering import lowered
from tuner.compiler.passes import stages
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Storage
from tuner.table.table import Table


class ExplainedStep(NamedTuple):
    name: str
    work: str
    lines: list[str]
    passes: list[str]  # that changed it or a step that it took in, in their order
    time_us: float | None  # where a sweep has measured it


def explained_steps(graph: Graph, table: Table) -> list[ExplainedStep]:
    steps, order = graph.steps, list[str]()
    history: dict[Step, set[str]] = {step: set() for step in steps}
    for name, later in stages(graph, table.target):
        history, steps = _history(history, later, name), later
        order.append(name)
    final = lowered(steps, table)
    for one in final:
        history[one.step] = {"pairing"} if len(one.parts) > 1 else history[one.step]
        history[one.step].update(*(history[part] for part in one.parts))
    order.append("pairing")
    names, counts = dict[Storage, str](), Counter[str]()
    unstored = {storage for one in final for storage in one.step.source.results}
    results = {one.step.source.result for one in final}

    def named(storage: Storage) -> str:
        if storage in results or storage.name:
            return f'"{storage.name}"' if storage.name else "result"
        if storage not in names:
            letter = "r" if storage in unstored else "t" if storage.values is None else "c"
            counts[letter] += 1
            names[storage] = f"{letter}{counts[letter]}"
        return names[storage]

    return [
        ExplainedStep(
            one.step.name,
            one.work,
            one.step.printed(named),
            sorted(history[one.step], key=order.index),
            one.choice.time_us if one.choice.source == "measured" else None,
        )
        for one in final
    ]


def _history(earlier: dict[Step, set[str]], later: list[Step], name: str) -> dict[Step, set[str]]:
    """A changed step inherits from the earlier ones that had its output or its source's result."""
    unchanged = {_identity(step): passes for step, passes in earlier.items()}
    inherited: dict[Storage | None, set[str]] = {}
    for step, passes in earlier.items():
        for storage in filter(None, (step.out.storage, step.source.result)):
            inherited.setdefault(storage, set()).update(passes)
    return {
        step: unchanged.get(
            _identity(step),
            {name}.union(*(inherited.get(one, ()) for one in (step.out.storage, step.source.result))),
        )
        for step in later
    }


def _identity(step: Step) -> tuple[object, ...]:
    """Constants count by their size alone, since a pass may copy one without changing it."""
    return step.wide, *step.printed(lambda one: str(id(one) if one.values is None else one.size))
