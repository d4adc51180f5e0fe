"""The passes, which rewrite a model's steps into fewer and faster ones that mean the same.

A pass is a file in this folder with a function `run(steps, target)` that returns the new steps. It must leave
well-formed steps, as verifier.py defines them. Any pass may be left out, to find the cause of a wrong result.
"""

from collections.abc import Iterator
from importlib import import_module

from tuner.compiler.graph.builder import Graph
from tuner.compiler.precision import made_fit
from tuner.kernels.core.target import Target
from tuner.kernels.steps.step import Step

PASSES = [
    "drop_unused",
    "read_integers",
    "share_concatenations",
    "read_slices",
    "merge_formulas",
    "fuse_epilogues",
    "split_reductions",
    "join_rows",
    "divide_formulas",
    "fold_scales",
    "join_projections",
    "order_filters",
    "follow_memory",
    "order_side_by_side",
]


def stages(graph: Graph, target: Target) -> Iterator[tuple[str, list[Step]]]:
    """Yields each pass's name with the steps that it leaves. Last, tensors get types that agree."""
    steps = graph.steps
    for name in PASSES:
        steps = import_module(f"{__name__}.{name}").run(steps, target)
        yield name, steps
    yield "precision", made_fit(steps, graph.unfit)


def final_steps(graph: Graph, target: Target) -> list[Step]:
    *_, (_, steps) = stages(graph, target)
    return steps
