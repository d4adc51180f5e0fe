"""The host memory that a sweep takes on a CPU runtime, beyond the device's own buffers.

    python -m benchmarks.sweep_memory [--source srgan] [--trials 2]

A CPU device's buffers lie in the measuring process. That process is started through this module, which
counts them. A buffer counts only while it exists, and guard filling has touched all its pages by then.
"""

import argparse
import os
import tempfile
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from tuner.device.children.child import LocalChild


def counting_measurer() -> Any:
    """One whose process keeps its resident bytes, less its buffers, in a file."""
    import pyopencl as cl

    from tuner.device.opencl.measurer import OpenCLMeasurer

    folder = Path(os.environ["TUNER_MEMORY_FOLDER"])
    live: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    class Counted(cl.Buffer):
        def __init__(self, context: cl.Context, flags: int, size: int) -> None:
            super().__init__(context, flags, size)
            live[self] = size

    def watch() -> None:
        while True:
            with suppress(RuntimeError):  # a buffer came or went meanwhile
                before = sum(live.values())
                resident = psutil.Process().memory_info().rss
                (folder / f"{os.getpid()}").write_text(str(resident - max(before, sum(live.values()))))
            time.sleep(0.02)

    cl.Buffer = Counted
    threading.Thread(target=watch, daemon=True).start()
    return OpenCLMeasurer()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default="srgan")
    parser.add_argument("--trials", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    from tuner import read_layers, tune

    beyond = total = 0

    def watch(folder: str) -> None:
        nonlocal beyond, total
        me = psutil.Process()
        while True:
            with suppress(psutil.Error, ValueError):  # a child ended, or is writing its file
                resident = {p.pid: p.memory_info().rss for p in (me, *me.children(recursive=True))}
                files = {pid: Path(folder, str(pid)) for pid in resident}
                own = [
                    int(path.read_text()) if path.exists() else resident[pid] for pid, path in files.items()
                ]
                beyond, total = max(beyond, sum(own)), max(total, sum(resident.values()))
            time.sleep(0.05)

    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNER_MEMORY_FOLDER"], LocalChild.service = (
            folder,
            "benchmarks.sweep_memory:counting_measurer",
        )
        threading.Thread(target=watch, args=(folder,), daemon=True).start()
        started = time.perf_counter()
        layers = read_layers(args.source)
        table = tune(layers, trials=args.trials, device=args.device, db=Path(folder, "a.db"), progress=True)
    print(f"{table.target.name}: {len(table.measured)} winners in {time.perf_counter() - started:.0f} s")
    print(f"peak of all processes: {total / 1e9:.2f} GB; beyond the device's buffers: {beyond / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
