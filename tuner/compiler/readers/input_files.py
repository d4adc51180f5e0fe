"""Real inputs, as NumPy saves them."""

import os
import zipfile
import zlib
from pathlib import Path

import numpy as np

from tuner.errors import InputError
from tuner.files import MAX_MODEL_BYTES, located
from tuner.kernels.core.limits import format_size
from tuner.kernels.core.operands import Array

_UNNAMED = "arr_0"  # what `np.savez` calls an array that is given no name


def read_arrays(flag: str) -> dict[str, Array]:
    """Reads `NAME=FILE.npy`, `FILE.npy` or `FILE.npz`. An array without a name has the name "".

    Any other flag gives nothing.
    """
    if not flag.strip().lower().endswith((".npy", ".npz")):
        return {}
    name, _, file = ("", "", flag) if "=" not in flag or os.path.exists(flag) else flag.partition("=")  # noqa: PTH110
    with located(file := file.strip()):
        arrays = _loaded(Path(os.path.expanduser(file)))  # noqa: PTH111
        if odd := [one.dtype for one in arrays.values() if one.dtype.kind not in "biuf"]:
            raise InputError(f"it must hold plain numbers, not {odd[0]}")
        if (name := name.strip()) and name not in arrays and len(arrays) > 1:
            raise InputError(f"it has no array {name!r}, only {', '.join(arrays)}")
    if name:
        return {name: arrays.get(name, next(iter(arrays.values())))}
    return {"": arrays[_UNNAMED]} if list(arrays) == [_UNNAMED] else arrays


def as_element(name: str, x: Array, element: str) -> Array:
    """NumPy saves float64 and int64 unless it is told otherwise, so these are converted."""
    if np.isnan(x).any():
        raise InputError(f"the file of the input {name} holds a NaN")
    with np.errstate(all="ignore"):
        converted = np.asarray(x, element, order="C")
    if (x.dtype.kind == "f") != (converted.dtype.kind == "f"):
        raise InputError(
            f"the input {name} must be {element}, and its file holds {x.dtype}; "
            "save it as the model takes it, after any scaling"
        )
    lost = np.isinf(converted) != np.isinf(x) if x.dtype.kind == "f" else converted != x
    if lost.any():
        raise InputError(f"the input {name} must be {element}, which cannot hold {x[lost].flat[0]}")
    return converted


def _loaded(path: Path) -> dict[str, Array]:
    try:
        found = np.load(path, mmap_mode="r")
        lone = isinstance(found, np.ndarray)
        if (found.nbytes if lone else sum(one.file_size for one in found.zip.infolist())) > MAX_MODEL_BYTES:
            raise InputError(f"its arrays are larger than the limit of {format_size(MAX_MODEL_BYTES)}")
        arrays = {_UNNAMED: found} if lone else {name: np.asarray(found[name]) for name in found.files}
    except InputError:
        raise
    except OSError as error:
        raise InputError(error.strerror or str(error)) from error
    except (EOFError, MemoryError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError("it is damaged, or is no file of numbers from np.save or np.savez") from error
    if not arrays:
        raise InputError("it holds no array")
    return arrays
