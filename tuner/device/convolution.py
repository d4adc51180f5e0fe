"""`Convolution`: runs a layer with the kernels that a table chose."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tuner.device.opencl  # noqa: F401 (it may load the user's OpenCL library, ahead of pyopencl's)

# isort: split
import numpy as np
import pyopencl as cl

from tuner.device.first_check import choices, first_working, given_choice
from tuner.device.opencl.checker import require_right
from tuner.device.opencl.executor import LoadedPlan, faults
from tuner.device.opencl.platforms import use_opencl
from tuner.device.opencl.shared import given_executor
from tuner.errors import InputError
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array, Quantisation, checked_array, checked_operands
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Params
from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.core.watchdog import at_speed
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import find_method
from tuner.kernels.own.files import Named, method_names
from tuner.table.choice import Choice
from tuner.table.lookup import require_loaded
from tuner.table.table import Table, shipped_table

_UNBOUND = (object(),) * 4


class Convolution:
    """A layer with its weights prepared on a device. Threads may share it.

    `weights` are (out, in / groups, kh, kw) in both layouts. `slope` is leaky_relu's (0.01 unless given) or
    prelu's, one number or one for each output channel. Quantised layers need the three scales.
    `params` run one configuration of `method`. `choice` says what runs, and where that came from.
    """

    def __init__(
        self,
        layer: Layer,
        weights: Any,
        bias: Any = None,
        *,
        table: Table | None = None,
        method: Named | None = None,
        params: Params | None = None,
        device: str | int | cl.Device | None = None,
        queue: cl.CommandQueue | None = None,
        slope: Any = None,
        input_scale: Any = None,
        weight_scale: Any = None,
        output_scale: Any = None,
        input_zero_point: Any = 0,
        weight_zero_point: Any = 0,
        output_zero_point: Any = 0,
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
        use_opencl()
        self._executor = given_executor(device, queue, table)
        self.queue = self._executor.queue
        self._lock = threading.Lock()  # one run's arguments and launches must not mix with another's
        self._loaded: dict[tuple[int | None, int | None], LoadedPlan] = {}
        self._bound: LoadedPlan
        self._shortcut: Callable[[], int]
        self._last: tuple[object, ...] = _UNBOUND
        self._staging: list[cl.Buffer] = []
        target, name = self._executor.target, _one_method(method, table) if method else None
        table = (table or (None if name else shipped_table(target)) or Table(target)).on(target)
        offered = (
            choices(table, layer, name) if params is None else [given_choice(layer, name, params, target)]
        )
        self.choice = first_working(table, layer, offered, partial(self._adopt, table.limits))

    def __call__(self, x: Any) -> Array:
        """Takes and returns NumPy arrays, in the layer's layout and type."""
        x = checked_array("the input", x, self.layer.input_shape, self._element)
        y = np.empty(self.layer.output_shape, self._element)
        use_opencl()
        # The queue keeps these three in order, so the lock need not be held while they run.
        with self._lock:
            if not self._staging:
                plan = self._load(None, None).plan
                self._staging = [self._executor.allocate(plan.buffer(name)) for name in ("input", "output")]
            x_buffer, y_buffer = self._staging
            written = cl.enqueue_copy(self.queue, x_buffer, x, is_blocking=False)
            self._bind(x_buffer, y_buffer, None, None).launch()
            read = cl.enqueue_copy(self.queue, y, y_buffer, is_blocking=False)
        read.wait()
        written.wait()  # pyopencl waits when such an event is dropped, so it is kept until now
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
        use_opencl()
        with self._lock:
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
        use_opencl()
        with self._lock:
            # On a small layer, queueing takes longer than the kernel, and each Python call adds to it.
            x, y, x_pitch, y_pitch = self._last
            same = x is x_buffer and y is y_buffer and x_pitch == input_pitch and y_pitch == output_pitch
            if not same or self._shortcut():
                self._bind(x_buffer, y_buffer, input_pitch, output_pitch).launch()

    def _bind(
        self, x: cl.Buffer, y: cl.Buffer, input_pitch: int | None, output_pitch: int | None
    ) -> LoadedPlan:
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
        self._last = _UNBOUND  # the driver may take the input and refuse the output
        loaded.bind("input", x)
        loaded.bind("output", y)
        self._bound, self._shortcut, self._last = loaded, loaded.shortcut(), (x, y, input_pitch, output_pitch)
        return loaded

    @faults()
    def _adopt(self, limits: Limits, choice: Choice, plan: Plan) -> None:
        """A plan that no sweep checked on this driver is first checked: in full if the caller gave it."""
        self.choice = choice
        if choice.stale or not plan.has_digest(choice.plan_hash):
            whole = choice.source == "given"
            require_right(self._executor, self.layer, plan, limits, choice.method, whole=whole)
        self._load(None, None)

    def _plan(self, input_pitch: int | None, output_pitch: int | None) -> Plan:
        size = np.dtype(self._element).itemsize
        pitches: dict[str, Any] = {}
        for name, pitch in (("input_pitch", input_pitch), ("output_pitch", output_pitch)):
            if pitch is not None and (not isinstance(pitch, int | np.integer) or pitch % size):
                raise InputError(f"{name} is in bytes and must be a multiple of {size}, not {pitch!r}")
            pitches[name] = None if pitch is None else int(pitch) // size
        choice, target = self.choice, self._executor.target
        plan = make_plan(self.layer, choice.method, choice.params, target, **pitches)
        return at_speed(plan, choice.time_us, target)

    def _load(self, input_pitch: int | None, output_pitch: int | None) -> LoadedPlan:
        if (input_pitch, output_pitch) not in self._loaded:
            plan, executor = self._plan(input_pitch, output_pitch), self._executor
            values = {"weights": self._operands.weights, "epilogue": self._operands.epilogue(self.layer)}
            memory = {name: executor.allocate(plan.buffer(name)) for name in values}
            for name, array in values.items():
                executor.write(memory[name], [array])
            self._loaded[input_pitch, output_pitch] = executor.load(plan, memory)
        return self._loaded[input_pitch, output_pitch]


def _one_method(method: Named, table: Table | None) -> str:
    name, *others = method_names(method)
    if others:
        raise InputError(f"`method` must be one method, not {', '.join([name, *others])}")
    if table:
        require_loaded(table, Choice(method=name, params={}))
    return find_method(name).name
