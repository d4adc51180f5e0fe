"""`Convolution`: runs a layer with the kernels that a table chose."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyopencl as cl

from tuner.db.choice import Choice
from tuner.db.table import Table, shipped_table
from tuner.device.answers import Answers
from tuner.device.checker import Checker
from tuner.device.executor import Executor, LoadedPlan, faults
from tuner.device.listing import candidates, remedy
from tuner.device.platforms import devices
from tuner.kernels.errors import DeviceError, Fault, InputError, NotApplicable
from tuner.kernels.layer import Layer
from tuner.kernels.methods import default_methods, find_method, make_plan, make_space
from tuner.kernels.operands import Array, Quantisation, checked_array, checked_operands
from tuner.kernels.outcome import Status
from tuner.kernels.plan import Plan
from tuner.kernels.tensor import ELEMENTS


class Convolution:
    """A layer with its weights prepared on a device. Use one object from one thread at a time.

    `weights` are (out, in / groups, kh, kw) in both layouts. `slope` is leaky_relu's (0.01 unless given) or
    prelu's, one number or one for each output channel. Quantised layers need the three scales.
    `choice` says what runs, and where that came from.
    """

    def __init__(
        self,
        layer: Layer,
        weights: Any,
        bias: Any = None,
        *,
        table: Table | None = None,
        method: str | None = None,
        device: str | cl.Device | None = None,
        queue: cl.CommandQueue | None = None,
        slope: Any = None,
        input_scale: float | None = None,
        weight_scale: Any = None,
        output_scale: float | None = None,
        input_zero_point: int = 0,
        weight_zero_point: int = 0,
        output_zero_point: int = 0,
    ) -> None:
        if not isinstance(layer, Layer) or not isinstance(table, Table | None):
            raise InputError("Convolution takes a Layer, and as `table` a Table, such as Table.load(path)")
        quantisation = None
        if input_scale is not None and weight_scale is not None and output_scale is not None:
            quantisation = Quantisation(
                input_scale=input_scale,
                weight_scale=weight_scale,
                output_scale=output_scale,
                input_zero_point=input_zero_point,
                weight_zero_point=weight_zero_point,
                output_zero_point=output_zero_point,
            )
        self.layer, self._element = layer, ELEMENTS[layer.dtype]
        self._operands = checked_operands(layer, weights, bias, slope, quantisation)
        self._executor = _executor(device, queue, table)
        self.queue = self._executor.queue
        self._loaded: dict[tuple[int | None, int | None], LoadedPlan] = {}
        self._bound: LoadedPlan
        self._last: tuple[object, ...] = (object(),) * 4
        self._staging: list[cl.Buffer] = []
        self._choose(table, method and find_method(method).name)

    def __call__(self, x: Any) -> Array:
        """NumPy in, NumPy out, in the layer's layout and type."""
        x = checked_array("the input", x, self.layer.input_shape, self._element)
        if not self._staging:
            plan = self._load(None, None).plan
            self._staging = [self._executor.allocate(plan.buffer(name)) for name in ("input", "output")]
        y = np.empty(self.layer.output_shape, self._element)
        self._executor.write(self._staging[0], [x])
        self.launch(self._staging[0], self._staging[1])
        cl.enqueue_copy(self.queue, y, self._staging[1])
        return y

    def enqueue(
        self,
        x_buffer: cl.Buffer,
        y_buffer: cl.Buffer,
        wait_for: Sequence[cl.Event] | None = None,
        *,
        input_pitch: int | None = None,
        output_pitch: int | None = None,
    ) -> cl.Event:
        """Queues one run on `self.queue`, and returns the event of its last kernel.

        A pitch is the bytes from one row of pixels to the next; the gaps are neither read nor written.
        The first run with new pitches builds kernels for them.
        """
        return self._bind(x_buffer, y_buffer, input_pitch, output_pitch).enqueue(wait_for)

    def launch(
        self,
        x_buffer: cl.Buffer,
        y_buffer: cl.Buffer,
        *,
        input_pitch: int | None = None,
        output_pitch: int | None = None,
    ) -> None:
        """`enqueue` without events, which are much of a small layer's time. A table's times are of this."""
        self._bind(x_buffer, y_buffer, input_pitch, output_pitch).launch()

    def _bind(
        self, x: cl.Buffer, y: cl.Buffer, input_pitch: int | None, output_pitch: int | None
    ) -> LoadedPlan:
        # On a small layer, queueing takes longer than the kernel, so the usual case does little here.
        last = self._last
        if x is last[0] and y is last[1] and input_pitch == last[2] and output_pitch == last[3]:
            return self._bound
        loaded = self._load(input_pitch, output_pitch)
        for name, memory in (("input", x), ("output", y)):
            needed = loaded.plan.buffer(name).size_bytes
            if not isinstance(memory, cl.MemoryObjectHolder) or memory.size < needed:
                given = f"one of {memory.size}" if isinstance(memory, cl.Buffer) else type(memory).__name__
                raise InputError(f"the {name} must be a pyopencl buffer of {needed} bytes, not {given}")
        if x == y:
            raise InputError("the input and the output must be different buffers")
        loaded.bind("input", x)
        loaded.bind("output", y)
        self._bound, self._last = loaded, (x, y, input_pitch, output_pitch)
        return loaded

    def _choose(self, table: Table | None, method: str | None) -> None:
        """Takes the first candidate that is known to be right, or proves so now."""
        target = self._executor.target
        table = (table or (None if method else shipped_table(target)) or Table(target)).on(target)
        failure = None
        for candidate in self._candidates(table, method):
            self.choice = candidate
            try:
                with faults():
                    plan = self._plan(None, None)
                    self._prove(plan, table)
                    self._load(None, None)
            except (Fault, NotApplicable) as error:
                warnings.warn(
                    f"passing over the {self.choice.source} choice for {self.layer.describe()}: {error}",
                    stacklevel=3,
                )
                failure = error
            else:
                return
        if isinstance(failure, NotApplicable):
            raise failure
        raise DeviceError(f"{target.name} cannot run {self.layer.describe()}: {failure}. {remedy(target)}")

    def _candidates(self, table: Table, method: str | None) -> Iterator[Choice]:
        layer, target = self.layer, table.target
        if method is None:
            yield table.lookup(layer)
        elif method in {choice.method for choice in table.measured.get(layer, ())}:
            own = [choice for choice in table.measured[layer] if choice.method == method]
            yield replace(table, measured={layer: own}, methods=(method,)).lookup(layer)
        if method:
            make_plan(layer, method, make_space(layer, method, target).starts[0], target)  # or says why not
        for name in [method] if method else default_methods(layer, target):
            # One of each form too, since no probe has shown that this device's features work.
            starts = make_space(layer, name, target).starts
            by_form = {params["form"]: params for params in reversed(starts)}.values()
            for params in starts[:3] + [params for params in starts[3:] if params in by_form]:
                yield Choice(method=name, params=params, source="default")

    def _prove(self, plan: Plan, table: Table) -> None:
        """A plan that no sweep checked on this driver is checked on a sample, with random values."""
        if plan.digest == self.choice.plan_hash and not self.choice.stale:
            return
        guarded = Executor(self.queue, guarded=True)
        guarded.build = self._executor.build
        error, peak_error = Checker(guarded, Answers.compute(self.layer, 0, whole=False)).check(plan)
        if not table.limits.accurate(self.layer.dtype, error, peak_error):
            limit = table.limits.error_limit(self.layer.dtype)
            raise Fault(
                Status.WRONG, f"{self.choice.method} has an error of {error:.1e}; the limit is {limit:g}"
            )

    def _plan(self, input_pitch: int | None, output_pitch: int | None) -> Plan:
        size = np.dtype(self._element).itemsize
        pitches = {}
        for name, pitch in (("input_pitch", input_pitch), ("output_pitch", output_pitch)):
            if pitch is not None and (not isinstance(pitch, int | np.integer) or pitch % size):
                raise InputError(f"{name} is in bytes and must be a multiple of {size}, not {pitch!r}")
            pitches[name] = None if pitch is None else int(pitch) // size
        return make_plan(self.layer, self.choice.method, self.choice.params, self._executor.target, **pitches)

    def _load(self, input_pitch: int | None, output_pitch: int | None) -> LoadedPlan:
        if (input_pitch, output_pitch) not in self._loaded:
            plan, executor = self._plan(input_pitch, output_pitch), self._executor
            values = {"weights": self._operands.weights, "epilogue": self._operands.epilogue(self.layer)}
            memory = {name: executor.allocate(plan.buffer(name)) for name in values}
            for name, array in values.items():
                executor.write(memory[name], [array])
            self._loaded[input_pitch, output_pitch] = executor.load(plan, memory)
        return self._loaded[input_pitch, output_pitch]


def _executor(device: str | cl.Device | None, queue: cl.CommandQueue | None, table: Table | None) -> Executor:
    if queue is not None:
        if device is not None:
            raise InputError("give a device or a queue, not both")
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise InputError("the queue must run its commands in order")
        return Executor(queue)
    if not isinstance(device, cl.Device):
        listed = candidates(devices(), device)
        tuned = [one for one in listed if table and one.target.model == table.target.model]
        device = devices()[(tuned or listed)[0]]
    return _shared_executor(device)


@cache
def _shared_executor(device: cl.Device) -> Executor:
    """Layers on one device share a queue, so that one's output buffer can be the next one's input."""
    return Executor.open(device)
