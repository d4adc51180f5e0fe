"""Times a call of each model against its run plus the copies from and to pinned memory alone.

    python -m benchmarks.copies nets/resnet50.onnx nets/resnet50-b32.onnx nets/srgan.onnx --dtype f16

It prints a Markdown table. The last column is what the call would take with copies of ordinary arrays.
"""

import argparse
from functools import partial

import pyopencl as cl

from tuner import Table
from tuner.cli.models.profiling import Subject
from tuner.cli.models.tables import local_table
from tuner.cli.models.turns import in_turn, singly
from tuner.device.opencl.shared import shared_executor
from tuner.kernels.core.limits import Limits


def times_us(source: str, table: Table, device: str | None, dtype: str) -> list[float]:
    subject, executor = Subject(source, table, device, dtype, []), shared_executor(device, table)
    loaded, call = subject.loaded, subject.calls(subject.model)
    up, down = (
        [(loaded.memory[one.name], executor.pinned(one.shape, one.element)) for one in ports.values()]
        for ports in (loaded.inputs, loaded.outputs)
    )

    def copies() -> None:
        for to, origin in [*up, *(pair[::-1] for pair in down)]:
            cl.enqueue_copy(executor.queue, to, origin)

    def as_arrays(shares_memory: bool) -> None:
        executor.shares_memory = True
        call()
        executor.shares_memory = shares_memory

    calls = [singly(one) for one in (copies, call, partial(as_arrays, executor.shares_memory))]
    return [one.time_us for one in in_turn([loaded.launch_and_wait, *calls], 2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--db")
    parser.add_argument("--device")
    parser.add_argument("--dtype", default="f32")
    args = parser.parse_args()
    table = local_table(args.db, args.device, Limits())
    print(f"{table.target.name}\n\n| model | run, us | pinned copies | call | over their sum | with arrays |")
    print("|---|--:|--:|--:|--:|--:|")
    for source in args.models:
        run, copies, call, plain = times_us(source, table, args.device, args.dtype)
        share = call / (run + copies)
        print(f"| {source} | {run:.0f} | {copies:.0f} | {call:.0f} | {share:.2f} | {plain:.0f} |")


if __name__ == "__main__":
    main()
