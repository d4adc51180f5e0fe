"""Building the provider for ONNX Runtime on this machine."""

import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from pathlib import Path

from tuner.device.cache import cache_folder
from tuner.errors import DeviceError
from tuner.runtime.sources import provider_source

_OPTIONS = ("-std=c99", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-ldl", "-lpthread")


def provider_library() -> str:
    """Returns the path of the provider. The first call builds it, with the C compiler `$CC` or else `cc`."""
    source = provider_source()
    version = hashlib.sha256(source.encode()).hexdigest()[:16]
    path = cache_folder() / "providers" / f"{platform.machine()}-{version}" / "libtuner_provider.so"
    if not path.exists():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                built, compiler = Path(folder, path.name), shlex.split(os.environ.get("CC") or "cc")
                command = [*compiler, "-o", str(built), "-x", "c", "-", *_OPTIONS]
                subprocess.run(command, input=source, capture_output=True, text=True, check=True)
                built.replace(path)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = " ".join(str(getattr(error, "stderr", error)).split())[:300]
            raise DeviceError(
                f"the provider needs a C compiler, `cc` or $CC, and did not build: {cause}"
            ) from error
    return str(path)
