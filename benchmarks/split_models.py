"""Compares `Model` with ONNX Runtime on published models of which the device gets only parts.

    python -m benchmarks.split_models FOLDER [NAME...] [--device D] [--table FILE] [--dtype T]

FOLDER is that of benchmarks.real_models, whose DETR gets a NonMaxSuppression here. The speech models are
downloaded, unless FOLDER has piper.onnx and kokoro.onnx. `make test-split` installs what else it needs.
Exits with 1 if an answer differs. The name `speech` times Piper on twenty sentences, beside ONNX Runtime.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tuner
from benchmarks.real_model_errors import print_row
from tuner.compiler.readers.onnx.partition.parts import DeviceCall, Part
from tuner.device.listing import candidates
from tuner.device.opencl.platforms import devices
from tuner.model.device_parts import DeviceParts
from tuner.model.errors import relative_error
from tuner.model.model import loaded_for

Feeds = list[dict[str, np.ndarray]]
LIMIT = 1e-3
TEXT = ("Measure every kernel", "before you believe it", "ONNX Runtime 2026")
PUBLISHED = {
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}


def published(name: str, folder: Path) -> Path:
    if (folder / f"{name}.onnx").exists():
        return folder / f"{name}.onnx"
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(*PUBLISHED[name]))


def packaged(package: str, file: str) -> Path:
    return Path(str(distribution(package).locate_file(file)))


def sentence(phonemes: int) -> dict[str, np.ndarray]:
    """Piper puts a 0 after each phoneme, of which these are seeded letters. The noise scales are zero."""
    letters = np.random.default_rng(phonemes).integers(14, 39, phonemes)
    ids = np.array([[1, 0, *np.c_[letters, 0 * letters].ravel(), 2]])
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}


def piper(folder: Path) -> tuple[Path, Feeds]:
    return published("piper", folder), [sentence(count) for count in (20, 23, 26)]


def kokoro(folder: Path) -> tuple[Path, Feeds]:
    rng = np.random.default_rng(0)
    voice = {"style": rng.normal(0, 0.1, (1, 256)).astype("f4"), "speed": np.float32([1])}
    ids = (np.array([[0, *rng.integers(43, 69, count), 0]]) for count in (9, 11))
    return published("kokoro", folder), [{"input_ids": one, **voice} for one in ids]


def silero(file: str, folder: Path) -> tuple[Path, Feeds]:
    rng = np.random.default_rng(0)
    sound, state = (rng.normal(0, 0.1, shape).astype("f4") for shape in ((1, 576), (2, 1, 128)))
    feed = {"input": sound, "state": state, "sr": np.array(16000)}
    return packaged("silero-vad", f"silero_vad/data/{file}.onnx"), [feed]


def detector(folder: Path) -> tuple[Path, Feeds]:
    model = onnx.load(folder / "detr.script.onnx")
    graph, (logits, boxes) = model.graph, (one.name for one in model.graph.output[:2])
    values = {"most": [20], "overlap": np.float32([0.5]), "least": np.float32([0.01]), "last": 2}
    graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in values.items())
    chosen = [boxes, "scores", "most", "overlap", "least"]
    graph.node.extend(
        [
            helper.make_node("Softmax", [logits], ["chances"], axis=-1),
            helper.make_node("Transpose", ["chances"], ["scores"], perm=[0, 2, 1]),
            helper.make_node("NonMaxSuppression", chosen, ["chosen"], center_point_box=1),
            helper.make_node("Gather", ["chosen", "last"], ["numbers"], axis=1),
            helper.make_node("Gather", [boxes, "numbers"], ["found"], axis=1),
        ]
    )
    del graph.output[:]
    graph.output.extend(map(helper.make_tensor_value_info, ("chosen", "found"), (7, 1), (None, None)))
    (folder / "split").mkdir(exist_ok=True)
    onnx.save(model, path := folder / "split" / "detr-nms.onnx")
    return path, [dict(np.load(folder / "detr.script.npz"))]


MODELS = {
    "piper": piper,
    "kokoro": kokoro,
    **{name: partial(silero, name) for name in ("silero_vad", "silero_vad_16k_op15")},
    "detr-nms": detector,
}


def worst_error(ours: Iterable[np.ndarray], theirs: Iterable[np.ndarray]) -> float:
    pairs = zip(ours, theirs, strict=True)
    return max(relative_error(y, other) if y.shape == other.shape else np.inf for y, other in pairs)


def agrees(name: str, folder: Path, how: dict) -> bool:
    """Each of our parts must agree on its own inputs, and so must the whole.

    Kokoro wraps phases, so a change in an input's last bit changes its waveform. Where ONNX Runtime differs
    from itself in that way, the whole may differ as much.
    """
    path, feeds = MODELS[name](folder)
    model, peer = tuner.Model(path, **how), onnxruntime.InferenceSession(path)
    run_part, of_parts, of_whole, of_peer = DeviceParts.__call__, [0.0], [], []

    def compared(parts: DeviceParts, part: Part, call: DeviceCall, inputs: dict) -> dict | str:
        if isinstance(found := run_part(parts, part, call, inputs), dict):
            of_parts.append(worst_error(map(found.get, part.outputs), part.on_cpu(inputs).values()))
        return found

    for feed in feeds:
        nudged = {key: np.where(x, np.nextafter(x, 9), x) for key, x in feed.items() if x.dtype.kind == "f"}
        with patch.object(DeviceParts, "__call__", compared):
            of_whole.append(worst_error(model.run(None, feed), expected := peer.run(None, feed)))
        of_peer.append(worst_error(peer.run(None, feed | nudged), expected))
    labels = loaded_for(model, feeds[0]).labels
    on_cpu, errors = sum(bool(one.on_cpu) for one in labels), map(max, (of_parts, of_whole, of_peer))
    print_row(name, str(len(labels) - on_cpu), str(on_cpu), *(f"{error:.1e}" for error in errors))
    return max(of_parts) <= LIMIT and max(of_whole) <= max(LIMIT, *of_peer) < np.inf


def reads_alike(how: dict) -> bool:
    """RapidOCR's own pipeline reads a picture twice, the second time with our sessions in it."""
    import cv2
    from rapidocr_onnxruntime import RapidOCR

    picture = np.full((240, 560, 3), 255, np.uint8)
    for row, line in enumerate(TEXT):
        cv2.putText(picture, line, (20, 60 + 70 * row), cv2.FONT_HERSHEY_SIMPLEX, 1.3, (0, 0, 0), 2)
    engine, errors = RapidOCR(), []
    theirs = [text for _, text, _ in engine(picture)[0]]

    def compared(ours: Callable, peer: Callable, *args: object) -> list[np.ndarray]:
        errors.extend(map(relative_error, outputs := ours(*args), peer(*args)))
        return outputs

    for holder in (engine.text_det.infer, engine.text_cls.infer, engine.text_rec.session):
        peer, holder.session = holder.session, tuner.inference_session(holder.session._model_path, **how)
        holder.session.run = partial(compared, holder.session.run, peer.run)
    ours = [text for _, text, _ in engine(picture)[0]]
    print_row("rapidocr", f"{len(errors)} runs", " / ".join(ours), f"{max(errors):.1e}")
    return ours == theirs and len(ours) >= len(TEXT) and max(errors) <= LIMIT


def times_ms(run: Callable, feeds: Feeds) -> Iterator[float]:
    for feed in feeds:
        started = time.perf_counter()
        run(None, feed)
        yield (time.perf_counter() - started) * 1e3


def time_speech(folder: Path, how: dict) -> bool:
    path, options = published("piper", folder), onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model, peer = tuner.Model(path, **how), onnxruntime.InferenceSession(path, options)
    feeds, new = ([sentence(count) for count in range(first, 120, 5)] for first in (20, 22))
    print(f"the first twenty sentences take {sum(times_ms(model.run, feeds)) / 1e3:.1f} s")
    turns = [[sum(times_ms(one.run, feeds)) for one in (model, peer)] for _ in range(3)]
    ours_ms, theirs_ms = map(statistics.median, zip(*turns, strict=True))
    print(f"warm, they take {ours_ms:.0f} ms, and ONNX Runtime {theirs_ms / ours_ms:.2f}x as long")
    extra_ms = np.subtract(*(list(times_ms(model.run, new)) for _ in range(2)))
    print(f"a new length costs {np.median(extra_ms):.0f} ms more, and at most {extra_ms.max():.0f}")
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*MODELS, "rapidocr", "speech"]))
    parser.add_argument("--device", help="a number or part of a name; by default, every device")
    parser.add_argument("--table", type=tuner.Table.load)
    parser.add_argument("--dtype")
    args = parser.parse_intermixed_args()
    checks = {name: partial(agrees, name, args.folder) for name in MODELS}
    checks |= {"rapidocr": reads_alike, "speech": partial(time_speech, args.folder)}
    failed = []
    for device in candidates(devices(), args.device):
        print(f"{device.target.name}, driver {device.target.driver}\n")
        print_row("model", "our steps", "parts on the CPU", "worst part", "whole", "ONNX Runtime, nudged")
        how = {"device": devices()[device], "table": args.table, "dtype": args.dtype}
        failed += [name for name in args.names or [*MODELS, "rapidocr"] if not checks[name](how)]
    if failed:
        raise SystemExit(f"These differ: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
