"""Times whole models on an NVIDIA GPU, from Python and from C, beside PyTorch's replayed CUDA graph.

    python -m benchmarks.networks nets
    tuner sweep nets/*.onnx --dtype f32 --dtype f16 --time 6m
    python -m benchmarks.models nets tuner.db [NAME...] [--dtype f32|f16] [--no-compile]

Needs PyTorch and `cc`. Prints Markdown tables, in which a ratio over 1 means that we are the faster.
"""

import argparse
import ctypes
import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import psutil

from benchmarks.runtime import Driver, is_pyopencls_loader
from tuner import Model, Table
from tuner.cli.models.turns import Run, in_turn
from tuner.cli.models.variants import read_variants
from tuner.compiler.choosing import for_models
from tuner.compiler.passes import final_steps
from tuner.device.listing import usable_cores
from tuner.device.opencl.platforms import listed_as
from tuner.device.opencl.shared import shared_executor
from tuner.model.checking import checked_plan
from tuner.model.errors import relative_error
from tuner.model.model import loaded_at
from tuner.reports.exports.bundle import PLANS, write_models
from tuner.runtime.models import BundledModel

NAMES = (
    *("resnet50", "resnet50-b32", "mobilenet-v2", "efficientnet-b0", "srgan"),
    *("vit-b16", "vit-b16-b16", "convnext-t", "minilm"),
)
# torch.compile takes a minute for each.
COMPILED = ("resnet50", "mobilenet-v2", "srgan", "vit-b16", "convnext-t", "minilm")

_compiled: list[Run] = []  # in each process that holds a compiled network


class FromC(Driver):
    """model_driver.c, with the bundle in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._library, queue = (
            ctypes.CDLL(str(folder.parent / "driver.so")),
            shared_executor(None, None).queue,
        )
        loader = next(one.path for one in psutil.Process().memory_maps() if is_pyopencls_loader(one.path))
        plans, cache = os.fsencode(folder / PLANS), os.fsencode(folder.parent / "cache")
        self.call("open_model", plans, queue.int_ptr, os.fsencode(loader), cache)

    def run(self, count: int) -> None:
        unused = ctypes.c_double()
        self.call("time_runs", count, ctypes.addressof(unused))

    def result(self, inputs: list[np.ndarray], like: np.ndarray) -> np.ndarray:
        y = np.empty_like(like)
        for index, x in enumerate(inputs):
            self.call("write_input", index, x.ctypes.data, x.nbytes)
        self.run(1)
        self.call("read_output", 0, y.ctypes.data, y.nbytes)
        return y


def build_from_c(folder: Path) -> None:
    FromC(folder)


def graphed(
    name: str, dtype: str, *, channels_last: bool, compiled: bool = False
) -> tuple[Run, dict[str, np.ndarray], np.ndarray]:
    """PyTorch's replay, with its inputs by name and its output. Float32 is strict."""
    import torch
    import torch._inductor.config

    from benchmarks.networks import inputs_of, network

    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    torch._inductor.config.freezing = True
    kind = torch.float16 if dtype == "f16" else torch.float32
    memory = torch.channels_last if channels_last else torch.contiguous_format
    model = network(name).to("cuda", kind, memory_format=memory)
    model = torch.compile(model) if compiled else model
    given, graph = inputs_of(name), torch.cuda.CUDAGraph()
    inputs = [
        x.to("cuda", kind, memory_format=memory) if x.is_floating_point() else x.to("cuda")
        for x in given.values()
    ]
    with torch.no_grad():
        for _ in range(3):
            model(*inputs)
        with torch.cuda.graph(graph):
            y = model(*inputs)

    def run(count: int, _kept: object = (model, inputs)) -> None:
        for _ in range(count):
            graph.replay()
        torch.cuda.synchronize()

    run(1)
    return run, {key: x.numpy() for key, x in given.items()}, y.float().cpu().numpy()


def in_turn_us(runs: list[Run]) -> list[float]:
    return [one.time_us for one in in_turn(runs, 0.5 * len(runs))]


def compile_network(name: str) -> None:
    _compiled.append(graphed(name, "f16", channels_last=True, compiled=True)[0])


def compiled_us() -> float:
    return in_turn_us(_compiled)[0]


def ready_s(path: Path, source: str, dtype: str) -> float:
    """In a new process that has a context and the table, until the model is prepared."""
    table = load_table(source)
    shared_executor(None, table)
    started = time.perf_counter()
    Model(path, table, dtype)
    return time.perf_counter() - started


def load_table(source: str) -> Table:
    return Table.load(source) if source.endswith(".json") else Table.from_db(source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("table", help="a database, or a JSON table")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default, {', '.join(NAMES)}")
    parser.add_argument("--dtype", choices=("f32", "f16"), action="append", help="by default, both")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.names if name not in NAMES]:
        parser.error(f"{unknown[0]} is not one of {', '.join(NAMES)}")
    names = list(dict.fromkeys(args.names or NAMES))
    dtypes = [dtype for dtype in ("f32", "f16") if not args.dtype or dtype in args.dtype]
    in_half = names if "f16" in dtypes else []  # C and torch.compile are timed only in f16
    new_pool = partial(ProcessPoolExecutor, mp_context=get_context("spawn"))
    compilers = {name: new_pool(1) for name in in_half if name in COMPILED and not args.no_compile}
    compiling = [pool.submit(compile_network, name) for name, pool in compilers.items()]
    table, scratch = load_table(args.table), tempfile.TemporaryDirectory()
    executor, bundles = shared_executor(None, table), Path(scratch.name)
    paths = {name: args.folder / f"{name}.onnx" for name in names}
    with new_pool(
        min(len(names) * len(dtypes), len(usable_cores()))
    ) as pool:  # fills the caches side by side
        for one in [
            pool.submit(ready_s, paths[name], args.table, dtype) for name in names for dtype in dtypes
        ]:
            one.result()
    models = {(name, dtype): Model(paths[name], table, dtype) for name in names for dtype in dtypes}
    for name in in_half:
        (variant,) = read_variants([str(paths[name])], ["f16"], [])
        plan = checked_plan(
            variant.graph,
            final_steps(variant.graph, executor.target),
            for_models(table.on(executor.target)),
            listed_as(executor.queue.device),
        )
        write_models(executor.target, [BundledModel(name=name, dtype="f16", plan=plan)], bundles / name)
    if in_half:
        options = [
            "-std=c99",
            "-O2",
            "-shared",
            "-fPIC",
            f"-I{bundles / names[0]}",
            "-o",
            bundles / "driver.so",
        ]
        subprocess.run(["cc", Path(__file__).with_name("model_driver.c"), *options, "-ldl"], check=True)
        with new_pool(len(names)) as pool:
            list(pool.map(build_from_c, [bundles / name for name in names]))
    for future in compiling:
        future.result()

    print(f"{executor.target.name}, driver {executor.target.driver}\n")
    print("| network | type | launches | ours, us | PyTorch, us | ratio | error | C, us | compiled, us |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    ratios: dict[str, list[float]] = {dtype: [] for dtype in dtypes}
    for (name, dtype), model in models.items():
        peers = [graphed(name, dtype, channels_last=last) for last in (False, True)]
        if dtype == dtypes[0]:
            _, feed, expected = peers[0] if dtype == "f32" else graphed(name, "f32", channels_last=False)
        (y,), loaded = model.run(None, feed), loaded_at(model, {key: x.shape for key, x in feed.items()})
        runs = [loaded.launch_and_wait, *(peer[0] for peer in peers)]
        if dtype == "f16":
            from_c = FromC(bundles / name)
            if not np.array_equal(from_c.result(list(feed.values()), y), y):
                raise SystemExit(f"{name}: C and Python give different outputs")
            runs.append(from_c.run)
        ours_us, *others_us = in_turn_us(runs)
        ratios[dtype].append(min(others_us[:2]) / ours_us)
        others_us += (
            [compilers[name].submit(compiled_us).result()] if dtype == "f16" and name in compilers else []
        )
        more = [*(f"{time_us:.0f}" for time_us in others_us[2:]), "", ""][:2]
        times = f"{ours_us:.0f} | {min(others_us[:2]):.0f} | {ratios[dtype][-1]:.2f}"
        cells = [name, dtype, str(loaded.launches), times, f"{relative_error(y, expected):.1e}", *more]
        print(f"| {' | '.join(cells)} |", flush=True)
    print("\n" + ", ".join(f"{dtype}: {geometric_mean(own):.2f}" for dtype, own in ratios.items()))
    for dtype in dtypes if "resnet50" in names else ():
        loaded = loaded_at(models["resnet50", dtype], {"x": (1, 3, 224, 224)})
        with new_pool(1) as pool:
            seconds = pool.submit(ready_s, paths["resnet50"], args.table, dtype).result()
        shared = loaded.shared_bytes / loaded.alive_bytes
        print(f"resnet50 {dtype}: ready in {seconds:.2f} s; activations are {shared:.2f} times those alive")


if __name__ == "__main__":
    main()
