"""The plans of a model that runs whole on a device, one for each size of its inputs."""

import logging
import threading
import warnings
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from tuner.compiler.graph.builder import Graph
from tuner.compiler.packing import Packings
from tuner.compiler.passes import final_steps
from tuner.compiler.precision import unfit_steps, widened
from tuner.compiler.readers.input_sizes import format_shape
from tuner.compiler.readers.model_file import ModelFile
from tuner.device.children.prebuild import prebuild
from tuner.device.opencl.executor import Executor
from tuner.device.opencl.loaded_model import LoadedModel
from tuner.device.opencl.platforms import listed_as, use_opencl
from tuner.errors import DeviceError, InputError, Unsupported
from tuner.escape import terminal_text
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.code import Unfit
from tuner.kernels.steps.joining import can_join
from tuner.kernels.steps.model_plan import ModelPlan
from tuner.kernels.steps.step import Step
from tuner.model.checking import checked_plan
from tuner.model.sensitivity import sensitive_steps
from tuner.model.sizes import InputShapes
from tuner.table.table import Table

_KEPT_PLANS = 16  # besides those that were prepared ahead
_log = logging.getLogger("tuner")


class Plans:
    """`name` is for messages, and `untuned_level` is the level at which an untuned size is logged."""

    def __init__(
        self,
        name: str,
        executor: Executor,
        table: Table,
        dtype: str | None,
        untuned_level: int,
        file: ModelFile,
    ) -> None:
        self._name, self._executor, self._table, self._file = name, executor, table, file
        self._asked, self.dtype, self._untuned_level = dtype, dtype or file.dtype, untuned_level
        self._lock = threading.Lock()  # a plan has one set of buffers
        self._loaded: dict[object, LoadedModel] = {}
        self._packings = Packings()
        self._ahead: set[object] = set()  # the plans that were prepared ahead, which always stay
        self._queued = WeakValueDictionary[object, LoadedModel]()  # those that have run since `finish`
        self._device = listed_as(self._executor.queue.device)
        self.unfit: dict[str, Unfit] = {}  # the steps that are kept in float32, by name
        self._refusals: dict[object, Unsupported] = {}  # of the sizes that got no plan

    def prepare(self, sizes: InputShapes) -> LoadedModel:
        """The plan is kept for good."""
        use_opencl()
        with self._lock:
            if (key := _key(sizes, {})) not in self._ahead and can_join(self._table.target):
                self._loaded.pop(key, None)
            self._ahead.add(key)
            return self.load(sizes, {})

    def run(
        self, names: Sequence[str], feed: Mapping[str, Array], settings: Mapping[str, Array]
    ) -> list[Array]:
        sizes, tries = {name: x.shape for name, x in feed.items()}, 0
        use_opencl()
        with self._lock:
            while True:
                outputs = (loaded := self.load(sizes, settings)).run(feed, names)
                if not any(loaded.flags):
                    return outputs
                self._heed_flags(_key(sizes, settings), loaded, tries)
                del loaded
                tries += 1

    def enqueue(
        self,
        sizes: InputShapes,
        given: Mapping[str, Any],
        wanted: Mapping[str, Any],
        wait_for: Sequence[Any] | None,
    ) -> Any:
        use_opencl()
        with self._lock:
            loaded = self._queued[_key(sizes, {})] = self.load(sizes, {})
            return loaded.enqueue(given, wanted, wait_for)

    def finish(self) -> None:
        """Waits for the runs that `enqueue` has queued. Raises DeviceError if one of them overflowed."""
        use_opencl()
        with self._lock:
            steps = list[str]()
            while self._queued:
                key, loaded = self._queued.popitem()
                loaded.finish()
                steps += self._heed_flags(key, loaded, 0) if any(loaded.flags) else ()
        if steps:
            raise DeviceError(
                f"a value did not fit in {steps[0]!r}, so the outputs since then are NaN; "
                "that step is now kept in f32, and the run can be queued again"
            )

    def _heed_flags(self, key: object, loaded: LoadedModel, tries: int) -> list[str]:
        """Drops a plan whose guards have raised flags, and returns the steps that its successor changes."""
        if min(filter(None, flags := loaded.flags)) == Unfit.BAD_INDEX:
            loaded.lower_flags()
            step = loaded.labels[flags.index(Unfit.BAD_INDEX)]
            raise InputError(
                f"an index is out of range: {step.ranges}, in the step that ends with {step.name!r}"
            )
        unfit = unfit_steps([one.name for one in loaded.labels], loaded.flags, tries)
        self._keep_in_float32(unfit, "a value did not fit")
        self._loaded.pop(key, None)
        return list(unfit)

    def load(self, sizes: InputShapes, settings: Mapping[str, Array]) -> LoadedModel:
        """The plans that were used last are kept."""
        key = _key(sizes, settings)
        if (loaded := self._loaded.pop(key, None)) is None:
            graph, steps = self._steps(sizes, settings)
            for old in [one for one in self._loaded if one not in self._ahead][: 1 - _KEPT_PLANS or None]:
                del self._loaded[old]
            plan, loaded = self._prepared(graph, steps, (), self._packings, key in self._ahead)
            for fallback in plan.fallbacks:
                said = f"{self._name}: on {self._executor.target.name}, {fallback}"
                warnings.warn(terminal_text(said), stacklevel=4)
            if untuned := sum(not one.tuned for one in loaded.labels):
                at = ", ".join(f"{name}={format_shape(shape)}" for name, shape in sizes.items())
                said = f"{self._name}: at {at}, {untuned} of {len(loaded.labels)} steps are not tuned"
                _log.log(self._untuned_level, "%s", terminal_text(said))
        self._loaded[key] = loaded
        return loaded

    def _steps(self, sizes: InputShapes, settings: Mapping[str, Array]) -> tuple[Graph, list[Step]]:
        if refusal := self._refusals.get(key := _key(sizes, settings)):
            raise copy(refusal)
        try:
            graph = self._file.graph(self._asked, sizes, settings)
        except Unsupported as error:
            self._refusals = dict([*self._refusals.items(), (key, copy(error))][-_KEPT_PLANS:])
            raise
        self.dtype, graph.unfit = graph.dtype, self.unfit
        return graph, final_steps(graph, self._table.target)

    def _prepared(
        self,
        graph: Graph,
        steps: list[Step],
        wide: Collection[str],
        packings: Packings | None = None,
        join: bool = False,
    ) -> tuple[ModelPlan, LoadedModel]:
        plan = checked_plan(graph, widened(steps, wide), self._table, self._device, packings, join=join)
        prebuild(self._device, plan.plan.programs)
        return plan, LoadedModel(self._executor, plan, self._loaded.values())

    def fit_to(self, feed: Mapping[str, Array], settings: Mapping[str, Array]) -> None:
        """Keeps in f32 the steps that this input needs so, and has its size count as prepared."""
        graph, steps = self._steps(sizes := {name: x.shape for name, x in feed.items()}, settings)
        if not settings:
            self._ahead.add(_key(sizes, {}))
        if graph.dtype == "f16":
            apart = [replace(step, unpaired=True) for step in steps]  # so that each has an error of its own
            names = sensitive_steps(steps, feed, partial(self._prepared, graph, apart))
            self._keep_in_float32(dict.fromkeys(names, Unfit.TOO_LARGE), "the sample needs its precision")

    def _keep_in_float32(self, unfit: Mapping[str, Unfit], reason: str) -> None:
        for name, kind in unfit.items():
            self.unfit[name] = max(kind, self.unfit.get(name, kind))
            _log.info("%s: %r is kept in f32, since %s", self._name, name, reason)


def _key(sizes: InputShapes, settings: Mapping[str, Array]) -> object:
    return *sizes.values(), *((x.shape, x.tobytes()) for x in settings.values())
