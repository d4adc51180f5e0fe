"""Times whole models on an NVIDIA GPU, from Python and from C, beside PyTorch and torch.compile.

    python -m benchmarks.networks nets
    tuner sweep nets/*.onnx --dtype f16 --time 8m
    python -m benchmarks.models nets tuner.db [NAME...] [--dtype f32] [--no-compile]

Needs PyTorch and `cc`. Each network is prepared in a process of its own, and they are then timed one by one.
It prints a Markdown table, in which a ratio over 1 means that we are the faster.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.from_c import FromC
from benchmarks.networks import NETWORKS
from benchmarks.real_model_errors import print_row
from benchmarks.replayed import Replayed
from tuner import Model, Table
from tuner.cli.models.turns import Run, in_turn, singly
from tuner.cli.models.variants import read_variants
from tuner.compiler.choosing import for_models
from tuner.compiler.passes import final_steps
from tuner.device.opencl.platforms import listed_as
from tuner.device.opencl.shared import shared_executor
from tuner.model.checking import checked_plan
from tuner.model.errors import relative_error
from tuner.model.model import loaded_for
from tuner.reports.exports.bundle import write_models
from tuner.runtime.models import BundledModel

# These are of this process's network.
_peers: dict[str, Replayed] = {}
_rivals: dict[str, Run] = {}


def bundled(path: Path, table: Table, dtype: str, folder: Path) -> FromC:
    executor, (variant,) = shared_executor(None, table), read_variants([str(path)], [dtype], [])
    steps, chosen = final_steps(variant.graph, executor.target), for_models(table.on(executor.target))
    plan = checked_plan(variant.graph, steps, chosen, listed_as(executor.queue.device))
    write_models(executor.target, [BundledModel(name=path.stem, dtype=dtype, plan=plan)], folder / "bundle")
    return FromC(folder / "bundle")


def load(args: argparse.Namespace, scratch: Path, name: str) -> tuple[int, np.ndarray]:
    """Returns our launches and our output."""
    _peers.update(
        {f"PyTorch {last}": Replayed(name, args.dtype, channels_last=last) for last in (False, True)}
    )
    if not args.no_compile:
        _peers["compiled"] = Replayed(name, args.dtype, channels_last=True, compiled=True)
    path, feed = args.folder / f"{name}.onnx", _peers["PyTorch True"].feed
    table = Table.load(args.table) if args.table.endswith(".json") else Table.from_db(args.table)
    tuned, untuned = Model(path, table, args.dtype), Model(path, None, args.dtype)
    (y,), loaded = tuned.run(None, feed), loaded_for(tuned, feed)
    from_c = bundled(path, table, args.dtype, Path(tempfile.mkdtemp(dir=scratch)))
    if not np.array_equal(from_c.result(list(feed.values()), y), y):
        raise RuntimeError(f"{name}: C and Python give different outputs")
    _rivals.update(
        ours=loaded.launch_and_wait, C=from_c.run, untuned=loaded_for(untuned, feed).launch_and_wait
    )
    _rivals.update({own: peer.run for own, peer in _peers.items()})
    _rivals["our call"] = singly(lambda: tuned.run(None, feed))
    _rivals.update({f"{own} call": singly(peer.call) for own, peer in _peers.items()})
    return loaded.launches, y


def choose_cudnn_kernels(_: str) -> None:
    """Must have the GPU to itself. Beside other processes, cuDNN picks kernels up to five times as slow."""
    for last in (False, True):
        _peers[f"PyTorch {last}"].record()


def compile_peer(name: str) -> np.ndarray:
    """Returns PyTorch's float32 output. Inductor goes by the least of many times, so it can share the GPU."""
    if "compiled" in _peers:
        _peers["compiled"].record()
    (exact := Replayed(name, "f32", channels_last=False)).record()
    print(f"{name} is prepared", file=sys.stderr)
    return exact.call()


def times_us() -> dict[str, float]:
    timings = in_turn(list(_rivals.values()), 5)
    us = {name: one.time_us for name, one in zip(_rivals, timings, strict=True)}
    return us | {"their call": min(us[f"{own} call"] for own in _peers)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("table", help="a database, or a JSON table")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default, {', '.join(NETWORKS)}")
    parser.add_argument("--dtype", choices=("f32", "f16"), default="f16")
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, which takes minutes"
    )
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.names if name not in NETWORKS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(NETWORKS)}")
    with ExitStack() as stack:
        pools = {
            name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for name in dict.fromkeys(args.names or NETWORKS)
        }
        failures: dict[str, BaseException] = {}

        def all_at_once(work: Callable[[str], Any], names: Iterable[str]) -> dict[str, Any]:
            """A network that fails is left out from then on."""
            started = {name: pools[name].submit(work, name) for name in names if name not in failures}
            failures.update({name: error for name, one in started.items() if (error := one.exception())})
            return {name: one.result() for name, one in started.items() if name not in failures}

        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ours = all_at_once(partial(load, args, scratch), pools)
        for name in pools:
            all_at_once(choose_cudnn_kernels, [name])
        exact, ratios = all_at_once(compile_peer, pools), []
        headings = ["ours, us", "from C", "untuned", "PyTorch", "compiled", "our call", "their call"]
        print_row("network", "launches", *headings, "ratio", "of calls", "untuned over tuned", "error")
        for name, right in exact.items():
            (launches, y), us = ours[name], pools[name].submit(times_us).result()
            eager = min(us["PyTorch False"], us["PyTorch True"])
            best = min(eager, compiled := us.get("compiled", np.inf))
            ratios.append([best / us["ours"], us["their call"] / us["our call"], us["untuned"] / us["ours"]])
            shown = (us["ours"], us["C"], us["untuned"], eager, compiled, us["our call"], us["their call"])
            cells = [*(f"{one:.0f}" for one in shown), *(f"{one:.2f}" for one in ratios[-1])]
            print_row(name, str(launches), *cells, f"{relative_error(y, right):.1e}")
    means = (f"{geometric_mean(own):.2f}" for own in zip(*ratios, strict=True))
    print_row("geometric mean", *[""] * 8, *means, "")
    if failures:
        raise SystemExit(f"These failed, and are in no mean: {failures}")


if __name__ == "__main__":
    main()
