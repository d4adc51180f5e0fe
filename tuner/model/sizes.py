"""The input sizes that a model is planned for."""

import operator
import reprlib
from collections.abc import Mapping, Sequence

from tuner.compiler.readers.input_sizes import format_shape
from tuner.compiler.readers.model_file import Ports
from tuner.errors import InputError

InputShapes = Mapping[str, tuple[int, ...]]


def settled(file: Ports, given: Mapping[str, Sequence[int]]) -> InputShapes:
    """The sizes that are given or that the file fixes, in the order of its inputs."""
    if not isinstance(given, Mapping) or not given.keys() <= file.inputs.keys():
        raise InputError(
            f"`inputs` must give sizes by the names {list(file.inputs)}, not {reprlib.repr(given)}"
        )
    sizes = {}
    for name, port in file.inputs.items():
        shape = given.get(name, port.shape)
        if port.is_setting or (name not in given and (shape is None or None in shape)):
            continue
        try:
            sizes[name] = tuple(map(operator.index, shape))  # type: ignore[arg-type]
        except TypeError:
            raise InputError(
                f"the size of {name} must be whole numbers, as in (1, 3, 224, 224), not {reprlib.repr(shape)}"
            ) from None
        if port.shape is not None and len(port.shape) != len(sizes[name]):
            raise InputError(
                f"{name} has {len(port.shape)} axes ({format_shape(port.shape)}), not {len(sizes[name])}"
            )
    return sizes
