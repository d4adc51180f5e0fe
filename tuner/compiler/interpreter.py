"""Runs a whole graph in NumPy and float64."""

from collections.abc import Mapping, Sequence

import numpy as np

from tuner.compiler.graph.builder import Graph
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.estimates import exact_element, offsets
from tuner.kernels.steps.step import Step


@np.errstate(all="ignore")
def interpret(graph: Graph, steps: Sequence[Step], feed: Mapping[str, Array]) -> list[Array]:
    memory = {
        view.storage: feed[name].astype(exact_element(view.type)).ravel()
        for name, view in graph.inputs.items()
    }
    for step in steps:
        at = np.arange(step.out.size)
        values, _ = step.estimate(at, lambda storage, places: memory[storage][places], Limits())
        out = memory.setdefault(step.out.storage, np.full(step.out.storage.size, np.nan).astype(values.dtype))
        out[offsets(step.out.index, at)] = values
    return [memory[view.storage].reshape(view.shape) for view in graph.outputs.values()]
