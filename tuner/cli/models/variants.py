"""A model at each type and size that a command names."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tuner.compiler.graph.builder import Graph
from tuner.compiler.readers.formats import open_model
from tuner.compiler.readers.input_sizes import InputSizes, OpenShape, format_shape, parse_inputs
from tuner.compiler.readers.model_file import ModelFile
from tuner.errors import InputError
from tuner.files import located, read_source
from tuner.kernels.core.layer import FLOAT_DTYPES, one_of
from tuner.model.sizes import InputShapes
from tuner.sources.load import file_name


@dataclass(frozen=True)
class Variant:
    source: str  # the file
    name: str  # which also says the type, and the sizes that were given
    graph: Graph


def is_model(source: str) -> bool:
    with suppress(InputError, OSError, RuntimeError):  # what is wrong with a source is said when it is read
        return (path := Path(source).expanduser()).is_file() and bool(read_source(path)[1])
    return False


def read_variants(sources: Sequence[str], dtypes: Sequence[str], inputs: Sequence[str]) -> list[Variant]:
    """`inputs` are as `--input` takes them. Each further size for the same input makes another variant."""
    if not sources:
        raise InputError("--whole needs a model: an ONNX or a TFLite file")
    return [variant for source in sources for variant in variants_of(source, dtypes, inputs)]


def flagged_sizes(file: ModelFile, source: str, inputs: Sequence[str]) -> list[InputShapes]:
    """Lists every input's size, once for each size that the flags give. An open batch is taken as 1."""
    if settings := [name for name, port in file.inputs.items() if port.is_setting]:
        raise InputError(
            f"the values of its input {settings[0]} decide sizes, so it runs only from Python; "
            "make that input a constant"
        )
    given: dict[str, list[OpenShape]] = {}
    for flag in inputs:
        ((name, shape),) = parse_inputs([flag]).items()
        given.setdefault(name, []).append(shape)
    counts = {len(shapes) for shapes in given.values()} - {1}
    if len(counts) > 1:
        raise InputError("give --input equally often for each input, or else once")
    found: list[InputShapes] = []
    for number in range(max(counts, default=1)):
        sizes = InputSizes({name: shapes[number % len(shapes)] for name, shapes in given.items()}, source)
        shapes = sizes.settle({name: port.shape for name, port in file.inputs.items()})
        if unknown := given.keys() - sizes.used:
            raise InputError(f"--input must name one of {', '.join(file.inputs)}, not {min(unknown)!r}")
        sizes.require_settled()
        own = {name: tuple(filter(None, shape or ())) for name, shape in shapes.items()}
        found += [own] * (own not in found)
    return found


def variants_of(
    source: str, dtypes: Sequence[str], inputs: Sequence[str], *, shared_inputs: bool = False
) -> Iterator[Variant]:
    """With `shared_inputs`, some of the `inputs` may be those of other models."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111
    if not path.exists():
        raise InputError(
            f"there is no file {source}; --whole takes an ONNX or a TFLite model, not a set of layers"
        )
    with located(source):
        file = open_model(path)
        if shared_inputs:
            inputs = [flag for flag in inputs if parse_inputs([flag]).keys() <= {"", *file.inputs}]
        for sizes in flagged_sizes(file, source, inputs):
            labels = [f"{name}={format_shape(shape)}" for name, shape in sizes.items() if inputs]
            for dtype in [*dict.fromkeys(one_of("type", one, FLOAT_DTYPES) for one in dtypes)] or [""]:
                graph = file.graph(dtype, sizes, {})
                yield Variant(
                    source, f"{file_name(path)} ({', '.join(['whole', *labels, graph.dtype])})", graph
                )
