"""From what the user typed to networks: telling sources apart, naming them, and overriding types."""

import difflib
import itertools
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.compiler.readers.input_sizes import InputSizes, format_shape, parse_inputs
from tuner.entries import NO_LAYERS, Entry, gather
from tuner.errors import InputError
from tuner.files import at, located, needs_extra
from tuner.kernels.core.layer import DTYPES, LAYOUTS, Layer, one_of
from tuner.kernels.core.network import Network
from tuner.sources.builtin import SETS, set_named, set_path
from tuner.sources.formats import read_file
from tuner.sources.text.benchdnn import looks_like_benchdnn, read_argument

SourceName = str | os.PathLike[str]
_ONLY_STEPS = (
    "no convolution to tune as a layer; `tuner explain MODEL` shows its steps, and a sweep tunes them"
)


def load_networks(
    sources: Sequence[SourceName],
    *,
    dtypes: Sequence[str] = (),
    layouts: Sequence[str] = (),
    inputs: Sequence[str] = (),
    empty_models: bool = False,
    known_inputs: Collection[str] = (),
    refusals: Mapping[str, str] | None = None,
) -> list[Network]:
    """Reads and checks every source, and returns one network for each source, type and layout.

    A source's own types and layouts hold unless `dtypes` or `layouts` replace them. `inputs` fix the sizes
    of models, each as `NAME=1x3x224x224`. Bad input raises `InputError`; what is left out is warned of.
    With `empty_models`, a model may have no convolution. `known_inputs` are those of models read elsewhere.
    `refusals` say why models cannot run whole, which is the error for one that has no convolution either.
    """
    dtypes = [one_of("type", dtype, DTYPES) for dtype in dtypes]
    layouts = [one_of("layout", layout, LAYOUTS) for layout in layouts]
    given = parse_inputs(inputs)
    networks: dict[str, Network] = {}
    models = []
    for source in sources:
        sizes = InputSizes(given, os.fspath(source))
        with located(sizes.source or "''"):
            name, entries = _read(source, sizes)
            of_model = (refusals or {}).get(sizes.source, None if empty_models else _ONLY_STEPS)
            if_empty = of_model if sizes.names else NO_LAYERS
            network = gather(name, entries, retyped=bool(dtypes), if_empty=if_empty)
        models.append(sizes)
        for dtype, layout in itertools.product(dtypes or [""], layouts or [""]):
            variant = _variant(network, sizes, dtype=dtype, layout=layout)
            networks.setdefault(variant.name, variant)
    for key in given:
        if key not in known_inputs and not any(key in sizes.used for sizes in models):
            known = ", ".join(name for sizes in models for name in sizes.names)
            cause = (
                f"name one of the inputs: {known}" if known else "it applies only to ONNX and TFLite models"
            )
            raise at(f"--input {key}={format_shape(given[key])}", InputError(cause))
    return list(networks.values())


def read_layers(
    source: SourceName, *, dtype: str | None = None, layout: str | None = None, inputs: Sequence[str] = ()
) -> list[Layer]:
    """Returns the layers of a built-in set, a file or a benchdnn descriptor, in order, as `tune` takes them.

    The options are those of the commands: `inputs=["image=1x3x224x224"]` is `--input`. Convolutions that
    cannot be tuned are named in a warning.
    """
    (network,) = load_networks(
        [source],
        dtypes=[dtype] if dtype else (),
        layouts=[layout] if layout else (),
        inputs=[inputs] if isinstance(inputs, str) else inputs,
    )
    return list(network.layers)


def layers_from_torch(
    module: Any, example_input: Any, *, dtype: str | None = None, layout: str | None = None
) -> list[Layer]:
    """Returns the layers that a `torch.nn.Module` runs on `example_input`, in order, as `tune` takes them.

    A tuple is passed as the module's arguments and a dict as its keywords. The module runs once, for
    inference, and is left as it was. Convolutions that cannot be tuned are named in a warning.
    """
    name = type(module).__name__
    with located(name):
        with needs_extra("torch"):
            from tuner.sources.torch_module import read_module
        network = gather(name, read_module(module, example_input), retyped=bool(dtype))
    return [
        replace(layer, dtype=dtype or layer.dtype, layout=layout or layer.layout) for layer in network.layers
    ]


def _read(source: SourceName, sizes: InputSizes) -> tuple[str, Iterable[Entry]]:
    text = os.fspath(source)
    if isinstance(source, str) and (name := set_named(text)):
        return name, read_file(set_path(name), sizes)
    path = os.path.expanduser(text)  # noqa: PTH111 (Path raises on an unknown user, or a name too long)
    if os.path.isdir(path):  # noqa: PTH112
        raise InputError("this is a folder; name the files in it")
    if os.path.exists(path):  # noqa: PTH110
        return file_name(Path(path)), read_file(Path(path), sizes)
    if isinstance(source, str) and looks_like_benchdnn(text):
        return text, read_argument(text)
    close = difflib.get_close_matches(text.lower(), SETS, n=1)
    hint = f"did you mean {close[0]}?" if close else "`tuner layers` lists the sets"
    raise InputError(f"no such file or built-in set; {hint}")


def file_name(path: Path) -> str:
    """It is the same for every way to type one path, and never that of another file or a built-in set."""
    path = path.parent.resolve() / path.name
    name = (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()
    return f"./{name}" if set_named(name) else name


def _variant(network: Network, sizes: InputSizes, **wanted: str) -> Network:
    """The name tells what was changed, so `vgg16` stays apart from `vgg16 (f16)` in one database."""
    changes: dict[str, Any] = {
        field: value
        for field, value in wanted.items()
        if value and any(getattr(layer, field) != value for layer in network.layers)
    }
    if changes:
        network = replace(network, layers=tuple(replace(layer, **changes) for layer in network.layers))
    labels = [*(f"{name}={format_shape(shape)}" for name, shape in sizes.changed.items()), *changes.values()]
    return replace(network, name=f"{network.name} ({', '.join(labels)})") if labels else network
