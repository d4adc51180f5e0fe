"""Times a tuned layer the way a user's program runs it: `Convolution.launch`, back to back."""

import statistics
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import cache

import numpy as np
import pyopencl as cl

from tuner import Convolution, Layer, Table
from tuner.device.measure.stopwatch import BUSY_PROGRAM
from tuner.kernels.core.operands import Array
from tuner.kernels.reference.random_operands import RandomOperands


class Resident:
    """A layer with random values, on the device."""

    def __init__(self, layer: Layer, table: Table) -> None:
        problem = RandomOperands(layer, seed=12345)
        self.operands = operands = problem.operands
        self.x = np.concatenate(list(problem.input_pieces())).reshape(layer.input_shape)
        scales = asdict(operands.quantisation) if operands.quantisation else {}
        self.conv = Convolution(
            layer, operands.weights, operands.bias, table=table, slope=operands.slopes, **scales
        )
        context, flags = self.conv.queue.context, cl.mem_flags
        self._input = cl.Buffer(context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=self.x)
        self._output = cl.Buffer(
            context, flags.READ_WRITE, int(np.prod(layer.output_shape)) * self.x.itemsize
        )

    def time_us(self) -> float:
        launch, x, y = self.conv.launch, self._input, self._output

        def run(count: int) -> None:
            for _ in range(count):
                launch(x, y)
            self.conv.queue.finish()

        return median_us(run)

    def device_us(self, runs: int = 128) -> float:
        """While the queue is never empty: from the end of a long kernel to that of the runs behind it.

        A CPU runtime may finish the whole queue before it reports that end, so it gets the clock time.
        """
        queue = self.conv.queue
        if queue.device.type & cl.device_type.CPU:
            return self.time_us()
        kernel, _ = _busy_kernel(queue.context)
        samples_us, rounds = [], 2**18
        while len(samples_us) < 15:
            kernel.set_arg(1, np.int32(rounds))
            busy = cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
            queue.flush()
            for _ in range(runs):
                self.conv.launch(self._input, self._output)
            queue.flush()
            in_time = busy.command_execution_status != cl.command_execution_status.COMPLETE
            busy.wait()
            started = time.perf_counter()
            queue.finish()
            if in_time:
                samples_us.append((time.perf_counter() - started) * 1e6 / runs)
            else:
                rounds *= 2
        return statistics.median(samples_us)

    def output(self) -> Array:
        y = np.empty(self.conv.layer.output_shape, self.x.dtype)
        cl.enqueue_copy(self.conv.queue, y, self._output)
        return y


@cache
def _busy_kernel(context: cl.Context) -> tuple[cl.Kernel, cl.Buffer]:
    kernel = cl.Kernel(cl.Program(context, BUSY_PROGRAM.source).build(["-w"]), "keep_busy")
    kernel.set_arg(0, out := cl.Buffer(context, cl.mem_flags.READ_WRITE, 4))
    return kernel, out


def median_us(run: Callable[[int], object], samples: int = 9) -> float:
    """Of samples of about 2 ms, after 30 ms of warm-up. `run(count)` waits for the device."""

    def sample_us(count: int) -> float:
        started = time.perf_counter()
        run(count)
        return (time.perf_counter() - started) * 1e6 / count

    count, warm_at = 1, time.perf_counter() + 0.03
    while time.perf_counter() < warm_at:
        count = max(1, min(256, round(2000 / sample_us(count))))
    return statistics.median(sample_us(count) for _ in range(samples))
