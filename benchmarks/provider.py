"""Times a model from a C program through ONNX Runtime and our provider, beside its bundle from C.

    make build/onnxruntime
    python -m benchmarks.provider nets/resnet50.onnx [FLAG...]

The flags go to `tuner export`. The model has one input and one output, which both sides copy in each run.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime

import tuner
from benchmarks.from_c import FromC
from tuner.compiler.readers.formats import open_model
from tuner.device.opencl import LIBRARY_VARIABLE
from tuner.device.opencl.platforms import opencl_library

ROOT = Path(__file__).parents[1]
TURNS, TURN_S = 9, 2.0


def build(model: str, flags: list[str], folder: Path) -> None:
    export = [sys.executable, "-m", "tuner", "export", model, *flags]
    subprocess.run([*export, "--format=onnx", "-o", folder / "tuned.onnx"], check=True)
    subprocess.run([*export, "--format=bundle", "--whole", "-o", folder / "bundle"], check=True)
    (header,) = (ROOT / "build" / "onnxruntime").rglob("onnxruntime_c_api.h")
    example = [ROOT / "examples/onnxruntime_provider.c", f"-I{header.parent}", "-lpthread"]
    (stock,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    (folder / "libonnxruntime.so.1").symlink_to(stock)
    example += [stock, f"-Wl,-rpath,{folder}"]
    subprocess.run(["cc", "-O2", *example, "-o", folder / "run"], check=True)


def main() -> None:
    (port,) = open_model(Path(sys.argv[1])).inputs.values()
    x = np.random.default_rng(0).random(port.shape, np.float32)
    with tempfile.TemporaryDirectory() as name:
        build(sys.argv[1], sys.argv[2:], folder := Path(name))
        bundle = FromC(folder / "bundle")
        x.tofile(folder / "x")
        environment = os.environ | {LIBRARY_VARIABLE: opencl_library()}

        def provider_us(runs: int) -> float:
            command = ["./run", tuner.provider_library(), "tuned.onnx", "x", "y", "1", "1", str(runs)]
            return float(subprocess.check_output(command, cwd=folder, env=environment).split()[0])

        def bundle_us(runs: int) -> float:
            started = time.perf_counter()
            for _ in range(runs):
                bundle.result([x], y)
            return (time.perf_counter() - started) * 1e6 / runs

        runs, y = 1 + int(TURN_S * 1e6 / provider_us(3)), np.fromfile(folder / "y", np.float32)
        np.testing.assert_array_equal(bundle.result([x], y), y)
        turns = [(provider_us(runs), bundle_us(runs)) for _ in range(TURNS)]
    ours, own = map(median, zip(*turns, strict=True))
    ratios = sorted(first / second for first, second in turns)
    print(f"provider {ours:.0f} us, bundle {own:.0f} us")
    print(f"ratio {median(ratios):.3f}, from {ratios[0]:.3f} to {ratios[-1]:.3f} in {TURNS} turns")


if __name__ == "__main__":
    main()
