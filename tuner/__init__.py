"""Measure which OpenCL convolution is fastest on a device, and run it.

Names load on first use, so that a program that only looks layers up never imports NumPy or OpenCL.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if any(Path(__file__).with_name(link).is_file() for link in ("db", "kernels", "reports")):
    raise ImportError(
        "tuner/db, tuner/kernels and tuner/reports must be symbolic links, but this checkout has text files "
        "in their place. In its root, run `git config core.symlinks true` and then "
        "`git checkout -- tuner/db tuner/kernels tuner/reports`. On Windows, turn on Developer Mode first."
    )

import_module("tuner.libraries")  # they enter themselves in the registry that the packages below them read

if TYPE_CHECKING:
    from tuner.device.convolution import Convolution as Convolution
    from tuner.errors import DeviceError as DeviceError
    from tuner.errors import InputError as InputError
    from tuner.errors import NotApplicable as NotApplicable
    from tuner.errors import StorageError as StorageError
    from tuner.errors import TunerError as TunerError
    from tuner.kernels.core.layer import Layer as Layer
    from tuner.kernels.methods.registry import validate as validate
    from tuner.kernels.own.kernel_method import KernelMethod as KernelMethod
    from tuner.model.model import Model as Model
    from tuner.model.provider import provider_library as provider_library
    from tuner.model.session import inference_session as inference_session
    from tuner.selection.acl import reference_method as reference_method
    from tuner.sources import layers_from_torch as layers_from_torch
    from tuner.sources import read_layers as read_layers
    from tuner.table.choice import Choice as Choice
    from tuner.table.table import Table as Table
    from tuner.trials import read_study as read_study
    from tuner.trials import read_trials as read_trials
    from tuner.tuning import tune as tune

_HOMES = {
    "Convolution": "tuner.device.convolution",
    "DeviceError": "tuner.errors",
    "StorageError": "tuner.errors",
    "tune": "tuner.tuning",
    "Choice": "tuner.table.choice",
    "InputError": "tuner.errors",
    "KernelMethod": "tuner.kernels.own.kernel_method",
    "Layer": "tuner.kernels.core.layer",
    "Model": "tuner.model.model",
    "NotApplicable": "tuner.errors",
    "Table": "tuner.table.table",
    "TunerError": "tuner.errors",
    "inference_session": "tuner.model.session",
    "provider_library": "tuner.model.provider",
    "layers_from_torch": "tuner.sources",
    "read_layers": "tuner.sources",
    "read_study": "tuner.trials",
    "read_trials": "tuner.trials",
    "validate": "tuner.kernels.methods.registry",
    "reference_method": "tuner.selection.acl",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
