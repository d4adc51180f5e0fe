"""Checks attention and the steps over rows on a device, at random sizes and with random parameters.

    python -m benchmarks.random_steps [--device TEXT] [--cases 120]

The reference is ONNX Runtime. Only a GPU tests the waits of the form for matrix units. Exits 1 on a mismatch.
"""

import argparse
import io
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from tests.model.graphs import Net
from tests.model.transformers import NORMS, graph_of, random_attention, run_drawn
from tuner import TunerError
from tuner.device.listing import usable_cores
from tuner.device.opencl.shared import shared_executor
from tuner.model.errors import relative_error


def failure(device: str | None, seed: int) -> str:
    executor, dtype = shared_executor(device, None), "f16" if seed % 4 in (1, 2) else "f32"
    if seed % 4:
        net, y = random_attention(
            seed, [8, 24, 32, 64, 80] if dtype == "f16" else [5, 16, 64], [1, 49, 197, 300]
        )
    else:
        net = Net(seed)
        y = list(NORMS.values())[seed // 4 % len(NORMS)](net, net.input(2, *net.rng.choice([6, 40, 96], 3)))
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as drawn:
        graph = graph_of(net, Path(folder), y, dtype=dtype)
        try:
            error = relative_error(
                run_drawn(executor, executor.target, graph, net.feed, seed)[0][0], net.values[y]
            )
        except TunerError as fault:
            return f"seed {seed}: {fault}\n{drawn.getvalue()}"
    return (
        "" if error < (2e-3 if dtype == "f16" else 1e-5) else f"seed {seed}: {error:.1e}\n{drawn.getvalue()}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--cases", type=int, default=120)
    args = parser.parse_args()
    with ProcessPoolExecutor(min(len(usable_cores()), 8), get_context("spawn")) as pool:
        failures = list(filter(None, pool.map(partial(failure, args.device), range(args.cases))))
    print(*failures, f"{args.cases} cases, {len(failures)} failed", sep="\n")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
