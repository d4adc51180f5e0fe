"""`Model`: runs an ONNX or a TFLite file on an OpenCL device."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tuner.compiler.choosing import for_models
from tuner.compiler.readers.input_sizes import agrees, format_shape
from tuner.compiler.readers.model_file import NO_NUMBERS, ModelFile, Ports
from tuner.device.opencl.loaded_model import LoadedModel
from tuner.device.opencl.shared import given_executor
from tuner.errors import InputError, Unsupported
from tuner.escape import terminal_text
from tuner.files import located
from tuner.kernels.core.layer import FLOAT_DTYPES, one_of
from tuner.kernels.core.operands import Array
from tuner.kernels.core.target import Target
from tuner.kernels.steps.code import Unfit
from tuner.model.device_parts import DeviceParts
from tuner.model.loaded_parts import LoadedParts
from tuner.model.pipeline import Pipeline, Visit, open_whole_or_split
from tuner.model.plans import Plans
from tuner.model.sizes import InputShapes, settled
from tuner.table.table import Table, shipped_table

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
        self._path = Path(os.path.expanduser(path))  # noqa: PTH111
        with located(self._name):
            file, self._pipeline = open_whole_or_split(self._path)
            self._ports = file
            self._asked = dtype and one_of("type", dtype, FLOAT_DTYPES)
            self._given = self._latest = settled(file, inputs or {})
        self.input_names, self.output_names = list(file.inputs), list(file.outputs)
        executor = given_executor(device, queue, table)
        self.queue, self._executor, target = executor.queue, executor, executor.target
        self.table_fits = not (table and table.on(target).stale)
        if not self.table_fits:
            _log.warning("%s: %s", self._name, misfit(table, target))
        level = logging.WARNING if table and table.steps else logging.INFO
        table = for_models((table or shipped_table(target) or Table(target)).on(target))
        open_plans = partial(Plans, self._name, executor, table, self._asked, level)
        self._whole = open_plans(file) if isinstance(file, ModelFile) else None
        self._parts = DeviceParts(open_plans)
        if sample is not None:
            self._fit_to(sample)
        if self._given.keys() == file.inputs.keys() and (self._whole or (inputs and sample is None)):
            self._prepare_given(asked=bool(inputs) and sample is None)

    @property
    def dtype(self) -> str:
        return self._whole.dtype if self._whole else self._asked or self._ports.dtype

    def prepare(self, inputs: Mapping[str, Sequence[int]] | None = None) -> PreparedSize:
        """Makes the plan for these input sizes now, so that their first run does not wait, and keeps it.

        A model that ONNX Runtime runs a part of is run once, on zeros.
        """
        sizes = self._all_sizes(inputs)
        with located(self._name):
            try:
                loaded = self._whole and self._whole.prepare(sizes)
            except Unsupported as error:
                loaded = None
                self._split(error)
        zeros = (
            {}
            if loaded
            else {name: np.zeros(sizes[name], one.element) for name, one in self._ports.inputs.items()}
        )
        found, self._latest = loaded or loaded_for(self, zeros), sizes
        shapes = {name: one.shape for name, one in found.outputs.items()}
        return PreparedSize(shapes, len(found.labels), sum(not one.tuned for one in found.labels))

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """Returns the named outputs, or all for None, as ONNX Runtime's `InferenceSession.run` does."""
        names = list(output_names or self.output_names)
        if isinstance(output_names, str) or not set(names) <= set(self.output_names):
            raise InputError(f"the outputs must be a list from {self.output_names}, not {output_names!r}")
        feed, settings = self._checked(input_feed)
        with located(self._name):
            try:
                if self._whole:
                    return self._whole.run(names, feed, settings)
            except Unsupported as error:
                self._split(error)
            assert self._pipeline
            found = self._pipeline.run(feed | settings, self._parts)
        return [found[name] for name in names]

    def __call__(self, x: Any) -> Any:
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
        if not self._whole:
            raise InputError(f"ONNX Runtime runs a part of {self._name} on the CPU, so only `run` can run it")
        with located(self._name):
            return self._whole.enqueue(sizes, given, wanted, wait_for)

    def finish(self) -> None:
        """Waits for the runs that `enqueue` has queued. Raises DeviceError if one of them overflowed."""
        if self._whole:
            self._whole.finish()

    def _split(self, cause: Unsupported) -> None:
        """Lets the sizes at which the model cannot run whole run in parts."""
        self._pipeline = self._pipeline or Pipeline(self._path, cause)

    def _prepare_given(self, *, asked: bool) -> None:
        """Zeros may be no valid input, so a model is run on them only if sizes were asked for."""
        if asked or not self._whole:
            self.prepare(self._given)
            return
        with located(self._name):
            try:
                self._whole.prepare(self._given)
            except Unsupported as error:
                self._split(error)

    def _fit_to(self, sample: Mapping[str, Any]) -> None:
        feed, settings = self._checked(sample, "`sample`")
        with suppress(Unsupported), located(self._name):
            if self._whole:
                self._whole.fit_to(feed, settings)
        self._parts.sampling = True
        self.run(None, sample)
        self._parts.sampling = False

    def _all_sizes(self, inputs: Mapping[str, Sequence[int]] | None) -> InputShapes:
        """Without `inputs`, they are those that were prepared last."""
        sizes = self._latest if inputs is None else settled(self._ports, inputs)
        for name, port in self._ports.inputs.items():
            if port.is_setting:
                raise InputError(f"the values of the input {name} decide sizes, so only `run` can take it")
            if name not in sizes:
                raise InputError(f"the model leaves the size of {name} open; give it in `inputs`")
        return sizes

    def _checked(
        self, feed: Mapping[str, Any], what: str = "the inputs"
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Returns the inputs that go to the device, and those that decide sizes."""
        ports = self._ports.inputs
        tensors = {name: port for name, port in ports.items() if port.element not in NO_NUMBERS}
        if not isinstance(feed, Mapping) or not tensors.keys() <= feed.keys() <= ports.keys():
            given = list(feed) if isinstance(feed, Mapping) else type(feed).__name__
            raise InputError(f"{what} must be a dict of {self.input_names}, not {given}")
        arrays = {name: feed[name] for name in ports if name in feed}  # ONNX Runtime checks the others
        for name, port in tensors.items():
            x = arrays[name] = np.asarray(feed[name], order="C")
            fits = port.shape is None or agrees(port.shape, x.shape) or x.shape == self._given.get(name)
            if x.dtype != port.element or not fits:
                shape = f" of shape {format_shape(port.shape)}" if port.shape else ""
                raise InputError(
                    f"the input {name} must be {port.element}{shape}, "
                    f"not {x.dtype} of shape {format_shape(x.shape) or '()'}"
                )
        settings = {name: arrays.pop(name) for name, port in self._ports.inputs.items() if port.is_setting}
        return arrays, settings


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


# The functions below serve the package itself, and are no part of the public interface.


def loaded_at(model: Model, sizes: InputShapes) -> LoadedModel:
    assert model._whole
    return model._whole.load(sizes, {})


def loaded_for(model: Model, feed: Mapping[str, Any]) -> LoadedModel | LoadedParts:
    """Returns what runs on this input, whole or in parts."""
    with suppress(Unsupported):
        if model._whole:
            return loaded_at(model, {name: feed[name].shape for name in model.input_names})
    assert model._pipeline
    visits: list[Visit] = []
    with located(model._name):
        values = model._pipeline.run(feed, model._parts, visits)
    outputs = {name: values[name] for name in model.output_names}
    return LoadedParts(model._executor.target, visits, model._parts, outputs)


def ports_of(model: Model) -> Ports:
    return model._ports


def unfit_of(model: Model) -> dict[str, Unfit]:
    """Returns the steps that it keeps in f32."""
    every = filter(None, [model._whole, *model._parts.plans])
    return {name: kind for plans in every for name, kind in plans.unfit.items()}
