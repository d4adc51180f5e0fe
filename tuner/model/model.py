"""`Model`: runs an ONNX or a TFLite file on an OpenCL device."""

import logging
import os
import threading
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tuner.compiler.choosing import for_models
from tuner.compiler.graph.builder import Graph
from tuner.compiler.packing import Packings
from tuner.compiler.passes import final_steps
from tuner.compiler.precision import unfit_steps, widened
from tuner.compiler.readers.formats import open_model
from tuner.compiler.readers.input_sizes import agrees, format_shape
from tuner.device.children.prebuild import prebuild
from tuner.device.opencl.loaded_model import LoadedModel
from tuner.device.opencl.platforms import listed_as, use_opencl
from tuner.device.opencl.shared import given_executor
from tuner.errors import DeviceError, InputError
from tuner.escape import terminal_text
from tuner.files import located
from tuner.kernels.core.layer import FLOAT_DTYPES, one_of
from tuner.kernels.core.operands import Array
from tuner.kernels.core.target import Target
from tuner.kernels.steps.code import Unfit
from tuner.kernels.steps.joining import can_join
from tuner.kernels.steps.model_plan import ModelPlan
from tuner.kernels.steps.step import Step
from tuner.model.checking import checked_plan
from tuner.model.sensitivity import sensitive_steps
from tuner.model.sizes import InputShapes, settled
from tuner.table.table import Table, shipped_table

_KEPT_PLANS = 16  # besides those that were prepared ahead
_log = logging.getLogger("tuner")


@dataclass(frozen=True)
class PreparedSize:
    """Says how a model runs at one size of its inputs."""

    output_shapes: Mapping[str, tuple[int, ...]]
    steps: int
    untuned_steps: int  # for which the table has no result of their own


class Model:
    """Runs a whole model on a device. Threads may share it.

    `dtype` is what it computes in, f32 or f16; inputs and outputs keep the file's types and layouts.
    `inputs` gives the sizes to prepare for at once. Where the file leaves sizes open, each new size gets a
    plan when it is first run. `sample` is a real input by name, as `run` takes it. Its sizes are prepared
    for, and in f16 it shows which steps must stay in f32. `queue` is the program's own pyopencl queue.

    `table_fits` is false if the table was measured on another device or driver, or with other kernels.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        table: Table | None = None,
        dtype: str | None = None,
        inputs: Mapping[str, Sequence[int]] | None = None,
        device: Any = None,
        *,
        sample: Mapping[str, Any] | None = None,
        queue: Any = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not isinstance(table, Table | None):
            raise InputError("Model takes a file's name, and as `table` a Table, such as Table.load(path)")
        self._name = os.fspath(path)
        with located(self._name):
            self._file = open_model(Path(os.path.expanduser(path)))  # noqa: PTH111
            self._asked = dtype and one_of("type", dtype, FLOAT_DTYPES)
            self.dtype = self._asked or self._file.dtype
            self._given = self._latest = settled(self._file, inputs or {})
        self.input_names, self.output_names = list(self._file.inputs), list(self._file.outputs)
        self._executor = given_executor(device, queue, table)
        self.queue, target = self._executor.queue, self._executor.target
        self._table = for_models((table or shipped_table(target) or Table(target)).on(target))
        self.table_fits = not (table and table.on(target).stale)
        if not self.table_fits:
            _log.warning("%s: %s", self._name, misfit(table, target))
        self._untuned_level = logging.WARNING if table and table.steps else logging.INFO
        self._lock = threading.Lock()  # a plan has one set of buffers
        self._loaded: dict[object, LoadedModel] = {}
        self._packings = Packings()
        self._ahead: set[object] = set()  # the plans that were prepared ahead, which always stay
        self._queued = WeakValueDictionary[object, LoadedModel]()  # those that have run since `finish`
        self._device = listed_as(self._executor.queue.device)
        self._unfit: dict[str, Unfit] = {}  # the steps that are kept in float32, by name
        if sample is not None:
            feed, settings = self._checked(sample, "`sample`")
            self._fit_to(feed, settings)
            if not settings:
                self._ahead.add(_key({name: x.shape for name, x in feed.items()}, {}))
            self.run(None, sample)
        if self._given.keys() == self._file.inputs.keys():
            self.prepare(self._given)

    def prepare(self, inputs: Mapping[str, Sequence[int]] | None = None) -> PreparedSize:
        """Makes the plan for these input sizes now, so that their first run does not wait, and keeps it."""
        sizes = self._all_sizes(inputs)
        use_opencl()
        with self._lock:
            if (key := _key(sizes, {})) not in self._ahead and can_join(self._table.target):
                self._loaded.pop(key, None)
            self._ahead.add(key)
            loaded, self._latest = self._load(sizes, {}), sizes
        shapes = {name: one.shape for name, one in loaded.outputs.items()}
        return PreparedSize(shapes, len(loaded.labels), sum(not one.tuned for one in loaded.labels))

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Array]:
        """Returns the named outputs, or all for None, as ONNX Runtime's `InferenceSession.run` does."""
        names = list(output_names or self.output_names)
        if isinstance(output_names, str) or not set(names) <= set(self.output_names):
            raise InputError(f"the outputs must be a list from {self.output_names}, not {output_names!r}")
        feed, settings = self._checked(input_feed)
        sizes, tries = {name: x.shape for name, x in feed.items()}, 0
        use_opencl()
        with self._lock:
            while True:
                outputs = (loaded := self._load(sizes, settings)).run(feed, names)
                if not any(loaded.flags):
                    return outputs
                self._heed_flags(_key(sizes, settings), loaded, tries)
                del loaded
                tries += 1

    def __call__(self, x: Any) -> Array:
        """Runs a model that has one input and one output."""
        if len(self.input_names) != 1 or len(self.output_names) != 1:
            raise InputError(
                f"the model has the inputs {self.input_names} and the outputs {self.output_names}; "
                "call run(None, {name: array})"
            )
        return self.run(None, {self.input_names[0]: x})[0]

    def enqueue(
        self,
        input_buffers: Any,
        output_buffers: Any,
        wait_for: Sequence[Any] | None = None,
        *,
        inputs: Mapping[str, Sequence[int]] | None = None,
    ) -> Any:
        """Queues one run on `self.queue`, and returns the event of its last kernel.

        The buffers are pyopencl's, by name, or alone where the model has just one. `inputs` are the sizes.
        """
        sizes = self._all_sizes(inputs)
        given = _by_name("inputs", input_buffers, self.input_names)
        wanted = _by_name("outputs", output_buffers, self.output_names)
        if not isinstance(wait_for, Sequence | None):
            raise InputError("`wait_for` must be a list of events; the sizes go by name, as `inputs=`")
        use_opencl()
        with self._lock:
            loaded = self._queued[_key(sizes, {})] = self._load(sizes, {})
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

    def _all_sizes(self, inputs: Mapping[str, Sequence[int]] | None) -> InputShapes:
        """Without `inputs`, they are those that were prepared last."""
        sizes = self._latest if inputs is None else settled(self._file, inputs)
        for name, port in self._file.inputs.items():
            if port.is_setting:
                raise InputError(f"the values of the input {name} decide sizes, so only `run` can take it")
            if name not in sizes:
                raise InputError(f"the model leaves the size of {name} open; give it in `inputs`")
        return sizes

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

    def _checked(
        self, feed: Mapping[str, Any], what: str = "the inputs"
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Returns the inputs that go to the device, and those that decide sizes."""
        if not isinstance(feed, Mapping) or feed.keys() != self._file.inputs.keys():
            given = list(feed) if isinstance(feed, Mapping) else type(feed).__name__
            raise InputError(f"{what} must be a dict of {self.input_names}, not {given}")
        arrays = {name: np.asarray(feed[name], order="C") for name in self.input_names}
        for name, port in self._file.inputs.items():
            x = arrays[name]
            fits = port.shape is None or agrees(port.shape, x.shape) or x.shape == self._given.get(name)
            if x.dtype != port.element or not fits:
                shape = f" of shape {format_shape(port.shape)}" if port.shape else ""
                raise InputError(
                    f"the input {name} must be {port.element}{shape}, "
                    f"not {x.dtype} of shape {format_shape(x.shape) or '()'}"
                )
        settings = {name: arrays.pop(name) for name, port in self._file.inputs.items() if port.is_setting}
        return arrays, settings

    def _load(self, sizes: InputShapes, settings: Mapping[str, Array]) -> LoadedModel:
        """The plans that were used last are kept."""
        key = _key(sizes, settings)
        if (loaded := self._loaded.pop(key, None)) is None:
            for old in [one for one in self._loaded if one not in self._ahead][: 1 - _KEPT_PLANS or None]:
                del self._loaded[old]
            plan, loaded = self._prepared(
                *self._steps(sizes, settings), (), self._packings, key in self._ahead
            )
            for fallback in plan.fallbacks:
                said = f"{self._name}: on {self._executor.target.name}, {fallback}"
                warnings.warn(terminal_text(said), stacklevel=3)
            if untuned := sum(not one.tuned for one in loaded.labels):
                at = ", ".join(f"{name}={format_shape(shape)}" for name, shape in sizes.items())
                said = f"{self._name}: at {at}, {untuned} of {len(loaded.labels)} steps are not tuned"
                _log.log(self._untuned_level, "%s", terminal_text(said))
        self._loaded[key] = loaded
        return loaded

    def _steps(self, sizes: InputShapes, settings: Mapping[str, Array]) -> tuple[Graph, list[Step]]:
        with located(self._name):
            graph = self._file.graph(self._asked, sizes, settings)
        self.dtype, graph.unfit = graph.dtype, self._unfit
        return graph, final_steps(graph, self._table.target)

    def _prepared(
        self,
        graph: Graph,
        steps: list[Step],
        wide: Collection[str],
        packings: Packings | None = None,
        join: bool = False,
    ) -> tuple[ModelPlan, LoadedModel]:
        with located(self._name):
            plan = checked_plan(graph, widened(steps, wide), self._table, self._device, packings, join=join)
        prebuild(self._device, plan.plan.programs)
        return plan, LoadedModel(self._executor, plan, self._loaded.values())

    def _fit_to(self, feed: Mapping[str, Array], settings: Mapping[str, Array]) -> None:
        graph, steps = self._steps({name: x.shape for name, x in feed.items()}, settings)
        if graph.dtype == "f16":
            apart = [replace(step, unpaired=True) for step in steps]  # so that each has an error of its own
            names = sensitive_steps(steps, feed, partial(self._prepared, graph, apart))
            self._keep_in_float32(dict.fromkeys(names, Unfit.TOO_LARGE), "the sample needs its precision")

    def _keep_in_float32(self, unfit: Mapping[str, Unfit], reason: str) -> None:
        for name, kind in unfit.items():
            self._unfit[name] = max(kind, self._unfit.get(name, kind))
            _log.info("%s: %r is kept in f32, since %s", self._name, name, reason)


def misfit(table: Table | None, target: Target) -> str:
    """Says why a table's results are stale on this device."""
    made, cause = table.target if table else target, "with other kernels"
    if made.identity != target.identity:
        cause = f"on {made.name} under the driver {made.driver}, not {target.name} under {target.driver}"
    return terminal_text(f"the table was measured {cause}, so its winners are only guesses here")


def _by_name(role: str, buffers: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if not isinstance(buffers, Mapping) and len(names) == 1:
        return {names[0]: buffers}
    if not isinstance(buffers, Mapping) or buffers.keys() != set(names):
        given = list(buffers) if isinstance(buffers, Mapping) else type(buffers).__name__
        raise InputError(f"the {role} must be a dict of buffers for {list(names)}, not {given}")
    return buffers


def _key(sizes: InputShapes, settings: Mapping[str, Array]) -> object:
    return *sizes.values(), *((x.shape, x.tobytes()) for x in settings.values())


def loaded_at(model: Model, sizes: InputShapes) -> LoadedModel:
    """This serves to measure a model, and is no part of the public interface."""
    return model._load(sizes, {})


def unfit_of(model: Model) -> dict[str, Unfit]:
    """Returns the steps that it keeps in f32. This is no part of the public interface either."""
    return dict(model._unfit)
