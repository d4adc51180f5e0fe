"""Compares `Model` with ONNX Runtime on the models and inputs that benchmarks.real_models has written.

    python -m benchmarks.real_model_errors FOLDER [NAME...] [--device D] [--dtype f32|f16]

A NAME is a file's, such as minilm.dynamo, or a model's, such as minilm. Prints a Markdown table for each
device, with the relative error of each model's worst output. Exits with 1 if a model does not run, or if
an error is over 1e-4 in f32 or over 1e-2 in f16 with a sample.
"""

import argparse
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tuner import Model
from tuner.cli.models.peers import open_peer
from tuner.device.listing import candidates
from tuner.device.opencl.platforms import devices
from tuner.errors import TunerError
from tuner.model.errors import relative_error
from tuner.model.model import loaded_at

Arrays = dict[str, np.ndarray]


class Way(NamedTuple):
    dtype: str
    sampled: bool
    limit: float | None


WAYS = {
    "f32": Way("f32", False, 1e-4),
    "f16": Way("f16", False, None),
    "f16 with a sample": Way("f16", True, 1e-2),
}


def measured(path: Path, device: object, way: Way, feed: Arrays, expected: Arrays) -> tuple[int, float]:
    """Returns the launches and the worst output's error, which is NaN if any output's is."""
    model = Model(path, dtype=way.dtype, device=device, sample=feed if way.sampled else None)
    errors = []
    for (name, theirs), ours in zip(expected.items(), model.run(list(expected), feed), strict=True):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            raise ValueError(f"{name} is {ours.dtype} {ours.shape}, not {theirs.dtype} {theirs.shape}")
        errors.append(relative_error(ours, theirs))
    return loaded_at(model, {name: x.shape for name, x in feed.items()}).launches, float(np.max(errors))


def cause(error: Exception) -> str:
    text = str(error) if isinstance(error, TunerError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split()).replace("|", "\\|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def passes(path: Path, device: object, ways: dict[str, Way]) -> bool:
    """Prints one model's rows."""
    try:
        feed = dict(np.load(path.with_suffix(".npz")))
        expected = dict(open_peer(path, {}, int(os.environ.get("OMP_NUM_THREADS", 0))).run(feed))
    except Exception as error:
        print_row(path.stem, "", "", "", f"there is no reference: {cause(error)}")
        return False
    problems = []
    for title, way in ways.items():
        try:
            launches, worst = measured(path, device, way, feed, expected)
        except Exception as error:
            problems.append(cause(error))
            print_row(path.stem, title, "", "", problems[-1])
        else:
            problems.append("" if way.limit is None or worst <= way.limit else f"over {way.limit:.0e}")
            print_row(path.stem, title, launches, f"{worst:.1e}", problems[-1])
    return not any(problems)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, every model in the folder")
    parser.add_argument("--device", help="a number, part of a name, or `all`; by default, the strongest")
    parser.add_argument("--dtype", choices=("f32", "f16"), action="append", help="by default, both")
    args = parser.parse_intermixed_args()
    files, paths = sorted(args.folder.glob("*.onnx")), []
    for name in args.names or [""]:
        found = [one for one in files if name in ("", one.stem, one.stem.split(".")[0])]
        paths += found or parser.error(f"{args.folder} has no model {name}".strip())
    ways = {title: way for title, way in WAYS.items() if not args.dtype or way.dtype in args.dtype}
    try:
        chosen = (
            candidates(devices(), None) if args.device == "all" else candidates(devices(), args.device)[:1]
        )
    except TunerError as error:
        parser.error(str(error))
    failed = []
    for device in chosen:
        print(f"{device.target.name}, driver {device.target.driver}\n")
        print("| model | type | launches | error | problem |\n|---|---|--:|--:|---|")
        own = [path.stem for path in paths if not passes(path, devices()[device], ways)]
        failed += [f"On {device.target.name}, these failed: {', '.join(own)}."] if own else []
        print(flush=True)
    if failed:
        raise SystemExit("\n".join(failed))


if __name__ == "__main__":
    main()
