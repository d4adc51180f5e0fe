"""How long 100,000 distinct layers take to load from each text format, and each limit to refuse a file.

python benchmarks/read_layers.py
"""

import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tuner import InputError, Layer, read_layers
from tuner.files import MAX_LAYERS, MAX_MODEL_BYTES, MAX_TEXT_BYTES
from tuner.sources.text.layer_csv import write_table

ROWS = 100_000
LOAD_BUDGET_S, REFUSAL_BUDGET_S = 5.0, 1.0
BENCHDNN = 'mb1ic{0.in_channels}ih{0.height}oc{0.out_channels}kh3ph1n"{0.name}"\n'
MIOPEN = (
    "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 1 -c {0.in_channels} -H {0.height} "
    "-W {0.width} -k {0.out_channels} -y 3 -x 3 -p 1 -q 1 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 1 -t 1\n"
)


def measure(path: Path, expected_layers: int, budget_s: float) -> bool:
    times_s = []
    for _ in range(3):
        found, start = 0, time.perf_counter()
        with suppress(InputError):
            found = len(read_layers(path))
        times_s.append(time.perf_counter() - start)
        if found != expected_layers:
            sys.exit(f"{path.name} gave {found} layers, not {expected_layers}")
    median_s = statistics.median(times_s)
    print(f"{path.name:20} {'loaded' if expected_layers else 'refused':8}{median_s:6.2f} s of {budget_s:g} s")
    return median_s < budget_s


def main(folder: Path) -> bool:
    layers = [
        Layer(7 + n % 100, 7 + n % 100, 1 + n // 100, 64, (3, 3), padding=(1, 1, 1, 1), name=f"conv{n}")
        for n in range(ROWS)
    ]
    with (folder / "layers.csv").open("w") as file:
        write_table(layers, file)
    (folder / "benchdnn.txt").write_text("".join(map(BENCHDNN.format, layers)))
    (folder / "miopen.log").write_text("".join(map(MIOPEN.format, layers)))
    first = layers[0]
    del layers  # the garbage collector would scan them during the timing
    met = [measure(path, ROWS, LOAD_BUDGET_S) for path in sorted(folder.iterdir())]

    (folder / "too-many.txt").write_text(BENCHDNN.format(first) * (MAX_LAYERS + 1))
    (folder / "too-many.log").write_text(MIOPEN.format(first) * (MAX_LAYERS + 1))
    for name, limit_bytes in (("too-large.csv", MAX_TEXT_BYTES), ("too-large.onnx", MAX_MODEL_BYTES)):
        (folder / name).touch()
        os.truncate(folder / name, limit_bytes + 1)
    return all(met + [measure(path, 0, REFUSAL_BUDGET_S) for path in sorted(folder.glob("too-*"))])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
