"""Compares `Model` with each format's plain kernels, on the files of benchmarks.quantised_models.

    python -m benchmarks.quantised_errors FOLDER [NAME...] [--device D]

Each model runs whole on all of its inputs. It then runs cut apart at every 8-bit tensor, so that each step
gets the reference's inputs. Exits with 1 if a step is off by more than one unit, or a classifier chooses
a class that the reference puts more than one unit behind its own.
"""

import argparse
import tempfile
from collections.abc import Collection
from copy import copy
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from benchmarks.real_model_errors import print_row
from tuner import Model
from tuner.cli.models.peers import open_peer
from tuner.device.listing import candidates
from tuner.device.opencl.platforms import devices
from tuner.model.errors import relative_error
from tuner.model.model import loaded_at

Arrays = dict[str, np.ndarray]
GIVEN = " as given"  # ends the name of an input that stands for a tensor


def onnx_cut(path: Path, known: Arrays) -> bytes:
    """Every quantised tensor becomes an output. Those that are `known` are read from inputs instead."""
    model = onnx.load(path)
    graph = model.graph
    integers = ("QuantizeLinear", "QLinear", "QGemm", "Integer")
    cuts = [node.output[0] for node in graph.node if any(mark in node.op_type for mark in integers)]
    cuts += [node.input[0] for node in graph.node if node.op_type == "DynamicQuantizeLinear"]
    del graph.output[:]
    for name in cuts:
        kind = onnx.helper.np_dtype_to_tensor_dtype(known[name].dtype) if known else 0
        info = onnx.helper.make_tensor_value_info(name, kind, None)
        graph.output.append(info if known else onnx.helper.make_empty_tensor_value_info(name))
        if known:
            graph.input.append(onnx.helper.make_tensor_value_info(name + GIVEN, kind, known[name].shape))
    for node in graph.node:
        node.input[:] = [name + GIVEN * (name in known) for name in node.input]
    return model.SerializeToString()


def tflite_cut(path: Path, known: Collection[str]) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    graph, given = model.subgraphs[0], {}
    graph.outputs, model.signatureDefs = [int(at) for one in graph.operators for at in one.outputs], None
    for at in graph.outputs:
        graph.tensors[at].name = f"tensor {at}"
        if known:
            given[at] = len(graph.tensors)
            graph.tensors.append(copy(graph.tensors[at]))
            graph.tensors[-1].name += GIVEN
    graph.inputs = [*graph.inputs, *given.values()]
    for operator in graph.operators:
        operator.inputs = [given.get(at, at) for at in operator.inputs]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def step_errors(path: Path, feed: Arrays, device: object) -> tuple[int, float]:
    """Returns the most units by which a step is off, and the share of all elements that are off."""
    cut = onnx_cut if path.suffix == ".onnx" else tflite_cut
    with tempfile.TemporaryDirectory() as folder:
        (changed := Path(folder, path.name)).write_bytes(cut(path, {}))
        known = dict(open_peer(changed, {}, 1, plain=True).run(feed))
        changed.write_bytes(cut(path, known))
        model = Model(changed, device=device)
        outputs = model.run(None, feed | {name + GIVEN: x for name, x in known.items()})
    pairs = zip(model.output_names, outputs, strict=True)
    off = [np.abs(y.astype(int) - known[name]) for name, y in pairs if y.dtype.kind != "f"]
    return max(map(np.max, off)), sum(map(np.count_nonzero, off)) / sum(one.size for one in off)


def units_behind(ours: np.ndarray, theirs: np.ndarray) -> list[int]:
    """Says for each picture how far the reference puts our class behind its own, in units of its scores."""
    scores = theirs.astype(float)
    gaps = scores.max(axis=1) - scores[np.arange(len(ours)), ours.argmax(axis=1)]
    return np.rint(gaps / np.diff(np.unique(scores)).min()).astype(int).tolist()


def passes(path: Path, device: object) -> bool:
    model, peer = Model(path, device=device), open_peer(path, {}, 1, plain=True)
    stored = np.load(path.with_suffix(".npz"))
    stacks = [stored[name if name in stored else "arr_0"] for name in model.input_names]
    feeds = [dict(zip(model.input_names, inputs, strict=True)) for inputs in zip(*stacks, strict=True)]
    ours = np.stack([model.run(None, feed)[0] for feed in feeds])
    theirs = np.stack([peer.run(feed)[model.output_names[0]] for feed in feeds])
    behind = units_behind(ours[:, 0], theirs[:, 0]) if ours.ndim == 3 == ours.shape[1] + 2 else []
    loaded = loaded_at(model, {name: x.shape for name, x in feeds[0].items()})
    units, share = step_errors(path, feeds[0], device)
    steps = f"{sum(one.dtype == 'int8' for one in loaded.labels)} of {len(loaded.labels)}"
    classes = f"{behind.count(0)} of {len(feeds)}" + f", and {behind.count(1)} a unit apart" * (1 in behind)
    print_row(
        path.stem, steps, units, f"{share:.0e}", f"{relative_error(ours, theirs):.1e}", classes * bool(behind)
    )
    print(*loaded.fallbacks, sep="\n", end="")
    return max([units, *behind]) <= 1 and not loaded.fallbacks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, every model in the folder")
    parser.add_argument("--device", help="a number or part of a name; by default, every device")
    args = parser.parse_intermixed_args()
    files = sorted([*args.folder.glob("*.onnx"), *args.folder.glob("*.tflite")])
    paths, failed = [one for one in files if one.name.startswith(tuple(args.names or [""]))], []
    for device in candidates(devices(), args.device):
        print(f"{device.target.name}, driver {device.target.driver}\n")
        print_row("model", "steps in integers", "units off", "share off", "error of the whole", "same class")
        print("|---|--:|--:|--:|--:|--:|")
        failed += [
            f"{path.stem} on {device.target.name}" for path in paths if not passes(path, devices()[device])
        ]
        print(flush=True)
    if failed or not paths:
        raise SystemExit(
            f"These failed: {', '.join(failed)}." if paths else f"{args.folder} has no such model."
        )


if __name__ == "__main__":
    main()
