"""Talks to driver.cpp."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tuner.device.cache import ProgramCache
from tuner.device.opencl.platforms import opencl_library
from tuner.errors import Fault, Status
from tuner.kernels.core.plan import Program
from tuner.process.start import Process

_NO_MEMORY = re.compile(r"(-4|-6|-61) |.*bad_alloc")  # OpenCL's codes, and C++'s exception


def with_our_opencl(folder: Path) -> dict[str, str]:
    """Returns an environment in which ACL finds the devices that we list. It loads the file libOpenCL.so."""
    if (library := opencl_library()) and not (folder / "libOpenCL.so").exists():
        (folder / "libOpenCL.so").symlink_to(library)
    searched = filter(None, [str(folder.absolute()), os.environ.get("LD_LIBRARY_PATH")])
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(searched)}


class Driver:
    """It stays in the caller's process group, so it dies with that at a deadline."""

    def __init__(self, command: Sequence[str], folder: Path, cache: ProgramCache) -> None:
        self._process = Process(command, with_our_opencl(folder), folder=folder, own_session=False)
        self._cache, self._input, self._output = cache, self._process.input, self._process.output
        self.greeting = self._reply(Status.CRASH)

    def ask(self, *words: object, failure: Status = Status.LAUNCH_REFUSED) -> str:
        """Raises Fault: with `failure` for ACL's own errors, and as not applicable if `validate` refuses."""
        self._send(" ".join(map(str, words)).encode() + b"\n")
        return self._reply(failure)

    def _send(self, data: bytes) -> None:
        with suppress(BrokenPipeError):  # the reply then tells of its death
            self._input.write(data)
            self._input.flush()

    def _reply(self, failure: Status) -> str:
        while line := self._output.readline():
            kind, _, rest = line.decode(errors="replace").strip().partition(" ")
            if kind == "wanted":
                binary = self._cache.get(_key(rest)) or b""
                self._send(b"%d\n%b" % (len(binary), binary))
            elif kind == "built":
                size, _, key = rest.partition(" ")
                if len(binary := self._output.read(int(size))) == int(size):
                    self._cache.put(_key(key), binary)
            elif kind == "ok":
                return rest
            else:
                status = Status.OUT_OF_MEMORY if _NO_MEMORY.match(rest) else failure
                # ACL starts its messages with the function, the file and the line.
                message = re.sub(r"^(0 )?((ERROR )?in \S+ \S+:\d+: )?", "", rest)[:1000]
                raise Fault(Status.NOT_APPLICABLE if kind == "refused" else status, f"ACL: {message}")
        raise self._process.death()


def _key(text: str) -> Program:
    """Returns the hash of a program's source, and its build options."""
    return Program("", text)
