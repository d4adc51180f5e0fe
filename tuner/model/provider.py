"""Building the provider for ONNX Runtime on this machine."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tuner.device.cache import cache_folder
from tuner.device.opencl.platforms import opencl_library
from tuner.errors import DeviceError
from tuner.runtime.sources import provider_source

if sys.platform == "win32":
    _NAME, _COMPILER, _OPTIONS = "tuner_provider.dll", "gcc", ""
else:
    _NAME, _COMPILER, _OPTIONS = "libtuner_provider.so", "cc", "-fPIC -fvisibility=hidden -ldl -lpthread"


def provider_library() -> str:
    """Returns the path of the provider. The first call builds it, with `$CC` or else the usual C compiler.

    In this process, the provider then finds the devices that `tuner` finds.
    """
    path = _built()
    if found := opencl_library():
        ctypes.CDLL(path).tuner_provider_use_opencl(os.fsencode(found))
    return path


def _built() -> str:
    source = provider_source()
    version = hashlib.sha256(source.encode()).hexdigest()[:16]
    path = cache_folder() / "providers" / f"{platform.machine()}-{version}" / _NAME
    if not path.exists():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                compiler = shlex.split((os.environ.get("CC") or _COMPILER).replace(os.sep, "/"))
                built, options = Path(folder, _NAME), ["-std=c99", "-O2", "-shared", *_OPTIONS.split()]
                command = [*compiler, "-o", str(built), "-x", "c", "-", *options]
                subprocess.run(
                    command, input=source, capture_output=True, encoding="utf-8", errors="replace", check=True
                )
                if not path.exists():  # another process may have loaded its own, which Windows then keeps
                    built.replace(path)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = " ".join(str(getattr(error, "stderr", error)).split())[:300]
            raise DeviceError(
                f"the provider needs a C compiler, `{_COMPILER}` or $CC, and did not build: {cause}"
            ) from error
    return str(path)
