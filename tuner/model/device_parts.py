"""The parts of a split model on the device, and whether each is worth being there."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from tuner.compiler.readers.model_file import ModelFile
from tuner.model.pipeline import Values
from tuner.model.plans import Plans

if TYPE_CHECKING:
    from tuner.compiler.readers.onnx.partition.parts import DeviceCall, Part

_TURNS = 7
_MARGIN = 1.1  # by which ONNX Runtime must be faster
_CLEAR = 2.0  # a lead that two turns are enough for


class DeviceParts:
    """While `sampling` is set, the inputs of each part show which of its steps must stay in f32."""

    def __init__(self, open_plans: Callable[[ModelFile], Plans]) -> None:
        self._open_plans, self.sampling = open_plans, False
        self._plans: dict[int, Plans] = {}  # by the identity of their file, which they keep alive
        self._reasons: dict[object, str] = {}  # for each part and size that has run

    @property
    def plans(self) -> list[Plans]:
        return list(self._plans.values())

    def plans_of(self, call: "DeviceCall") -> Plans:
        if id(call.file) not in self._plans:
            self._plans[id(call.file)] = self._open_plans(call.file)
        return self._plans[id(call.file)]

    def __call__(self, part: "Part", call: "DeviceCall", inputs: Values) -> Values | str:
        plans, sizes = self.plans_of(call), {name: x.shape for name, x in call.feed.items()}
        if reason := self._reasons.get(key := (plans, *sizes.values())):
            return reason
        if self.sampling:
            plans.fit_to(call.feed, {})

        def run(call: "DeviceCall") -> Values:
            return call.cut(plans.run(list(call.file.outputs), call.feed, {}))

        outputs = run(call)
        if key not in self._reasons:
            tuned = any(one.tuned for one in plans.load(sizes, {}).labels)
            lead = _lead(lambda: run(part.on_device(inputs)), lambda: part.on_cpu(inputs)) if tuned else 0
            self._reasons[key] = f"it was measured {lead:.1f}x as fast there" * (lead > _MARGIN)
        return self._reasons[key] or outputs


def _lead(ours: Callable[[], object], theirs: Callable[[], object]) -> float:
    """Says how many times faster `theirs` is, by the best of several turns each."""
    best_s = [float("inf")] * 2
    for turn in range(_TURNS):
        for at, call in enumerate((ours, theirs)):
            started = time.perf_counter()
            call()
            best_s[at] = min(best_s[at], time.perf_counter() - started)
        if turn and max(best_s) > _CLEAR * min(best_s):
            break
    return best_s[0] / best_s[1]
