"""A model at each type and size that a command names."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tuner.compiler.graph.builder import Graph
from tuner.compiler.readers.input_files import as_element, read_arrays
from tuner.compiler.readers.input_sizes import InputSizes, OpenShape, format_shape, parse_inputs
from tuner.compiler.readers.model_file import NO_NUMBERS, ModelFile, Ports
from tuner.errors import InputError, Unsupported
from tuner.files import located, read_source
from tuner.kernels.core.layer import FLOAT_DTYPES, one_of
from tuner.kernels.core.operands import Array
from tuner.model.pipeline import Pipeline, Values, Visit, open_whole_or_split
from tuner.model.sizes import InputShapes
from tuner.sources.load import file_name

if TYPE_CHECKING:
    from tuner.compiler.readers.onnx.partition.parts import DeviceCall, Part

Feed = Mapping[str, Array]


class Flagged(NamedTuple):
    """Holds a size for every input, and the real inputs that were given at those sizes."""

    sizes: InputShapes
    samples: list[Feed]


@dataclass(frozen=True)
class Variant:
    source: str  # the file
    name: str  # which also says the type, and the sizes that were given
    graph: Graph
    sizes: InputShapes  # of the whole model's inputs
    samples: Sequence[Feed] = ()  # the real inputs of this size
    part: "Part | None" = None  # if it is not the whole model
    elsewhere: Sequence[Visit] = ()  # the last part has those that ONNX Runtime runs


def is_model(source: str) -> bool:
    with suppress(InputError, OSError, RuntimeError):  # what is wrong with a source is said when it is read
        return (path := Path(source).expanduser()).is_file() and bool(read_source(path)[1])
    return False


def read_variants(sources: Sequence[str], dtypes: Sequence[str], inputs: Sequence[str]) -> list[Variant]:
    """`inputs` are as `--input` takes them. Each further size for the same input makes another variant."""
    if not sources:
        raise InputError("--whole needs a model: an ONNX or a TFLite file")
    return [variant for source in sources for variant in variants_of(source, dtypes, inputs)]


def flagged_inputs(file: Ports, source: str, inputs: Sequence[str]) -> list[Flagged]:
    """Lists every input's size, once for each size that the flags give. An open batch is taken as 1."""
    for name in (name for name, port in file.inputs.items() if port.element in NO_NUMBERS):
        raise InputError(f"its input {name} is no tensor of numbers, so it runs only from Python")
    if settings := [name for name, port in file.inputs.items() if port.is_setting]:
        raise InputError(
            f"the values of its input {settings[0]} decide sizes, so it runs only from Python; "
            "make that input a constant"
        )
    given: dict[str, list[tuple[OpenShape, Array | None]]] = {}
    for flag in inputs:
        arrays = read_arrays(flag)
        for name, shape in parse_inputs([flag]).items():
            key = next(iter(file.inputs)) if not name and len(file.inputs) == 1 else name
            given.setdefault(key, []).append((shape, arrays.get(name)))
    counts = {len(own) for own in given.values()} - {1}
    if len(counts) > 1:
        raise InputError("give --input equally often for each input, or else once")
    if "" in given:
        raise InputError(
            f"the model has the inputs {', '.join(file.inputs)}; write --input NAME=... for each"
        )
    if unknown := given.keys() - file.inputs.keys():
        raise InputError(f"--input must name one of {', '.join(file.inputs)}, not {min(unknown)!r}")
    found: dict[object, Flagged] = {}
    for number in range(max(counts, default=1)):
        now = {name: own[number % len(own)] for name, own in given.items()}
        settling = InputSizes({name: shape for name, (shape, _) in now.items()}, source)
        shapes = settling.settle({name: port.shape for name, port in file.inputs.items()})
        if any(x is not None for _, x in now.values()):
            for name in (name for name, shape in shapes.items() if shape is None or None in shape):
                raise InputError(f"no file holds the input {name}, whose size the model leaves open")
        settling.require_settled()
        sizes = {name: tuple(filter(None, shape or ())) for name, shape in shapes.items()}
        real = {
            name: as_element(name, x, file.inputs[name].element)
            for name, (_, x) in now.items()
            if x is not None
        }
        samples = found.setdefault(tuple(sizes.values()), Flagged(sizes, [])).samples
        samples += [random_inputs(file, sizes) | real] if real else []
    return list(found.values())


def random_inputs(file: Ports, sizes: InputShapes) -> dict[str, Array]:
    """Draws floats from 0 to 1, or bytes from 0 to 127. Other integers may be indices, and are 0 or 1."""
    rng, found = np.random.default_rng(0), {}
    for name, shape in sizes.items():
        element, drawn = file.inputs[name].element, rng.random(shape, np.float32)
        whole = np.floor(drawn * (128 if element.endswith("8") else 2))
        found[name] = np.asarray(drawn if "float" in element else whole).astype(element)
    return found


def fit_to_samples(variants: Sequence[Variant]) -> None:
    """Marks the steps of each f16 model that its samples need in f32, by runs on the default device."""
    from tuner.model.model import Model, unfit_of

    found = {}  # the parts of one model share its samples
    for variant in (one for one in variants if one.graph.dtype == "f16"):
        for sample in variant.samples:
            if (key := (id(sample), variant.graph.asked)) not in found:
                sizes = {name: x.shape for name, x in sample.items()}
                found[key] = unfit_of(Model(variant.source, None, variant.graph.asked, sizes, sample=sample))
            variant.graph.unfit |= found[key]


def variants_of(
    source: str, dtypes: Sequence[str], inputs: Sequence[str], *, shared_inputs: bool = False
) -> Iterator[Variant]:
    """With `shared_inputs`, some of the `inputs` may be those of other models.

    A model that cannot run whole gives a variant for each part that the device gets.
    """
    path = Path(os.path.expanduser(source))  # noqa: PTH111
    if not path.exists():
        raise InputError(
            f"there is no file {source}; --whole takes an ONNX or a TFLite model, not a set of layers"
        )
    with located(source):
        file, pipeline = open_whole_or_split(path)
        if shared_inputs:
            inputs = [flag for flag in inputs if parse_inputs([flag]).keys() <= {"", *file.inputs}]
        for sizes, samples in flagged_inputs(file, source, inputs):
            labels = [f"{name}={format_shape(shape)}" for name, shape in sizes.items() if inputs]
            for dtype in [*dict.fromkeys(one_of("type", one, FLOAT_DTYPES) for one in dtypes)] or [""]:
                graphs: dict[Part | None, Graph] = {}
                try:
                    graphs |= {None: file.graph(dtype, sizes, {})} if isinstance(file, ModelFile) else {}
                except Unsupported as error:
                    pipeline = pipeline or Pipeline(path, error)
                visits: list[Visit] = []
                if pipeline and not graphs:
                    feed = samples[0] if samples else random_inputs(file, sizes)
                    graphs |= _parts(pipeline, dtype, feed, visits)
                for number, (part, graph) in enumerate(graphs.items(), 1):
                    which = f"part {number}" if part else "whole"
                    name = f"{file_name(path)} ({', '.join([which, *labels, graph.dtype])})"
                    others = [one for one in visits if one.part not in graphs and number == len(graphs)]
                    yield Variant(source, name, graph, sizes, samples, part, others)


def _parts(pipeline: Pipeline, dtype: str, feed: Feed, visits: list[Visit]) -> Iterator[tuple["Part", Graph]]:
    """Their sizes may depend on data, so ONNX Runtime runs the whole model once."""
    graphs: dict[Part, Graph] = {}

    def read(part: "Part", call: "DeviceCall", inputs: Values) -> str:
        graphs[part] = call.file.graph(dtype, {name: x.shape for name, x in call.feed.items()}, {})
        return "nothing runs on the device yet"

    pipeline.run(feed, read, visits)
    if not (ours := [one.part for one in visits if one.part in graphs]):
        raise InputError(f"ONNX Runtime runs all of it, since {visits[0].reason}")
    return ((part, graphs[part]) for part in ours)
