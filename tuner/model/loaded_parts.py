"""A split model on one input, to be measured as a `LoadedModel` is."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuner.device.opencl.loaded_model import LoadedModel, StepLabel
from tuner.device.opencl.yardstick import Yardsticks
from tuner.kernels.core.target import Target
from tuner.model.device_parts import DeviceParts
from tuner.model.pipeline import Visit

_NAMED = 4  # of the kinds of operators in a part


class LoadedParts:
    """A run takes in every part, and leaves out the copies between them."""

    def __init__(
        self, target: Target, visits: Sequence[Visit], parts: DeviceParts, outputs: Mapping[str, Any]
    ) -> None:
        self.target = target
        self.outputs = {name: y for name, y in outputs.items() if isinstance(y, np.ndarray)}
        self._parts: list[LoadedModel | Visit] = [
            parts.plans_of(call).load({name: x.shape for name, x in call.feed.items()}, {})
            if (call := visit.call)
            else visit
            for visit in visits
        ]
        loaded = [one for one in self._parts if isinstance(one, LoadedModel)]
        self.labels = [
            label
            for one in self._parts
            for label in ([_label(one)] if isinstance(one, Visit) else one.labels)
        ]
        self.sources = [source for one in loaded for source in one.sources]
        self.fallbacks = tuple(said for one in loaded for said in one.fallbacks)
        self.launches = sum(one.launches for one in loaded)
        self.peak_bytes = sum(one.peak_bytes for one in loaded)
        self.shared_bytes = sum(one.shared_bytes for one in loaded)

    def launch_and_wait(self, runs: int) -> None:
        for one in self._parts * runs:
            if isinstance(one, Visit):
                one.part.on_cpu(one.inputs)
            else:
                one.launch_and_wait(1)

    def step_times_us(self) -> list[float]:
        times_us = []
        for one in self._parts:
            if isinstance(one, Visit):
                started = time.perf_counter()
                one.part.on_cpu(one.inputs)
                times_us.append((time.perf_counter() - started) * 1e6)
            else:
                times_us += one.step_times_us()
        return times_us

    def in_yardsticks(self, seconds: float) -> Yardsticks:
        """No kernel can stand for ONNX Runtime's speed, so this is the best time in seconds."""
        marks = [time.perf_counter()]
        while len(marks) < 2 or marks[-1] < marks[0] + seconds:
            self.launch_and_wait(1)
            marks.append(time.perf_counter())
        return Yardsticks(float(np.diff(marks).min()), 1.0)


def _label(visit: Visit) -> StepLabel:
    kinds = list(dict.fromkeys(node.op_type for node in visit.part.nodes if node.op_type != "Constant"))
    work = ", ".join(kinds[:_NAMED]) + ", ..." * (len(kinds) > _NAMED)
    return StepLabel(visit.part.name, work, "", True, "ONNX Runtime", "", "", on_cpu=visit.reason)
