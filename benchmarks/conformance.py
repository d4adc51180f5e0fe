"""Checks every method, in every type and layout, on the built-in small sets and on random layers.

    python -m benchmarks.conformance [--device TEXT] [--random 600]

Set layers run with each method's default, and random layers with random parameters. So do larger layers in
the forms for matrix units, whose waits and rings of buffers only a GPU can test. Exits 1 on a mismatch, or
if a case does not end.
"""

import argparse
import faulthandler
import multiprocessing
import os
import random
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from tests.layers import KINDS, error_limit, random_case, random_layer
from tuner import Layer, TunerError, read_layers
from tuner.device.listing import candidates
from tuner.device.measure.answers import Answers
from tuner.device.opencl.checker import Checker
from tuner.device.opencl.executor import Executor, faults
from tuner.device.opencl.platforms import devices
from tuner.kernels.core.layer import DTYPES
from tuner.kernels.core.space import Params, format_params
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import applies
from tuner.kernels.methods.spaces import make_space

Case = tuple[str | None, str, Layer | None, int]
_PATIENCE_S = 60  # for one case


def cases(device: str | None, randoms: int) -> Iterator[Case]:
    small = [*read_layers("winograd-small"), *read_layers("acl-winograd-small")]
    small += [layer for layer in read_layers("acl-conv") if layer.name.startswith("Small")]
    for layer in dict.fromkeys(small):
        for method, dtype, layout in KINDS:
            if applies(variant := replace(layer, dtype=dtype, layout=layout), method):
                yield device, method, variant, 0
    for seed in range(randoms):
        yield device, KINDS[seed % len(KINDS)][0], None, seed
    for seed in range(randoms // 2):
        yield device, "implicit-gemm", None, -1 - seed


def matrix_case(rng: random.Random, target: Target) -> tuple[Layer, Params]:
    """It has many tiles or long sums. A device without matrix units gets any form."""
    small = random_layer(rng, "implicit-gemm", rng.choice(DTYPES), rng.choice(["nhwc", "nhwc", "nchw"]))
    batch, inputs, outputs = rng.choice([(400, 2, 1), (100, 4, 8), (4, 16, 16), (20, 8, 1)])
    layer = replace(
        small,
        batch=small.batch * batch,
        in_channels=small.in_channels * inputs,
        out_channels=small.out_channels * outputs,
    )
    space = make_space(layer, "implicit-gemm", target)
    offered = next(parameter.values for parameter in space.parameters if parameter.name == "form")
    form = rng.choice([form for form in offered if "mma" in form] or offered)
    return layer, space.draw(rng, {"form": form}) or space.starts[0]


@cache
def executor(device: str | None) -> Executor:
    return Executor.open(devices()[candidates(devices(), device)[0]], guarded=True)


def drawn(case: Case, target: Target) -> tuple[Layer, Params]:
    _, method, layer, seed = case
    if seed < 0:
        return matrix_case(random.Random(seed), target)
    if layer is None:
        return random_case(random.Random(seed), target, *KINDS[seed % len(KINDS)])
    return layer, make_space(layer, method, target).starts[0]


def check(case: Case) -> tuple[str, float, str]:
    """The layer's type, the error, and what failed. A case that hangs shows where, on standard error."""
    device, method, _, seed = case
    target = executor(device).target
    layer, params = drawn(case, target)
    faulthandler.dump_traceback_later(_PATIENCE_S - 5)
    try:
        with faults():
            checker = Checker(executor(device), Answers.compute(layer, abs(seed), whole=True))
            loaded = checker.load(make_plan(layer, method, params, target))
            for _ in range(3):  # a run must leave its counters ready for the next
                checker.poison(loaded)
                loaded.launch()
            error, peak = checker.errors(loaded)
        limit = error_limit(layer, params)
        failure = "" if error <= limit and peak <= 10 * limit else f"error {error:.1e}, peak {peak:.1e}"
    except TunerError as fault:
        error, failure = 0.0, str(fault)
    faulthandler.cancel_dump_traceback_later()
    return layer.dtype, error, failure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--random", type=int, default=600)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    counts: Counter[tuple[str, ...]] = Counter()
    worst: dict[tuple[str, ...], float] = {}
    failures, target = 0, executor(args.device).target
    with multiprocessing.get_context("spawn").Pool(args.jobs) as pool:
        started = [(case, pool.apply_async(check, [case])) for case in cases(args.device, args.random)]
        for case, result in started:
            try:
                dtype, error, failure = result.get(_PATIENCE_S)
            except multiprocessing.TimeoutError:
                dtype, error, failure = drawn(case, target)[0].dtype, 0.0, "it did not end"
            key = target.name, case[1], dtype
            counts[key] += 1
            worst[key] = max(worst.get(key, 0.0), error)
            if failure:
                failures += 1
                layer, params = drawn(case, target)
                print(f"FAILED {case[1]} {layer.describe()} {format_params(params)}: {failure}", flush=True)
    for key in sorted(counts):
        print(*key, f"{counts[key]} plans, largest error {worst[key]:.1e}", sep=" | ")
    print(f"{counts.total()} plans, {failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
