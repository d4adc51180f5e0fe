"""Compiles a bundle's programs through pyopencl, in a child process of its own."""

import copy
import os
import struct
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import pyopencl as cl

from tuner.device.cache import cache_folder
from tuner.device.children.binaries import is_pocl
from tuner.device.children.child import SCRATCH
from tuner.device.listing import Device
from tuner.device.measure.measurer import SHIPPING_ENVIRONMENT, Compiler
from tuner.device.opencl.direct_calls import built_program
from tuner.device.opencl.measurer import OpenCLMeasurer
from tuner.errors import Fault
from tuner.kernels.core.plan import Plan, Program

_ELF = b"\x7fELF"


class ShippingMeasurer(OpenCLMeasurer):
    def open(self, device: Device) -> None:
        folders = Path.home(), Path.cwd(), tempfile.gettempdir(), cache_folder().absolute()
        self._private_folders = list(map(str, folders))
        os.environ["TUNER_CACHE"] = self._private_folders[-1]
        if is_pocl(device):
            os.chdir(os.environ[SCRATCH])
            os.environ.update(SHIPPING_ENVIRONMENT)
        self._assembled = Path(os.environ[SCRATCH], "assembled")
        os.environ["CUDA_CACHE_PATH"] = str(self._assembled)
        super().open(device)

    def compiler(self) -> Compiler:
        version = self._executor.queue.device.version.strip()
        return Compiler(f"{version}\n{self._target.platform}\n{struct.calcsize('P')}", self._private_folders)

    def binary(self, program: Program, rehearsals: Sequence[Plan]) -> bytes:
        executor, earlier = copy.copy(self._executor), set(self._assembled.glob("*/*/*"))
        if rehearsals:
            fresh = built_program(
                executor.context, executor.queue.device, program.compiled_source, program.options
            )
            executor.build = lru_cache(lambda _: fresh)
        for plan in rehearsals:
            memory = {buffer.name: executor.allocate(buffer) for buffer in plan.buffers}
            for buffer in plan.buffers:
                if not buffer.image:
                    executor.fill(memory[buffer.name], 0, buffer.size_bytes)
            executor.load(plan, memory).launch()
            executor.queue.finish()
        (binary,) = executor.build(program).get_info(cl.program_info.BINARIES)
        executor.build.cache_clear()
        return self._machine_code(bytes(binary), set(self._assembled.glob("*/*/*")) - earlier) or bytes(
            binary
        )

    def _machine_code(self, ptx: bytes, new_files: Iterable[Path]) -> bytes | None:
        """NVIDIA's binaries are PTX, which a first load would have to assemble.

        Its driver also takes the result, which it keeps in its cache as an ELF file after the text.
        """
        context, device = self._executor.context, self._executor.queue.device
        for entry in (path.read_bytes() for path in new_files):
            if ptx.rstrip(b"\0") in entry and _ELF in entry:
                with suppress(cl.Error, Fault):
                    built_program(context, device, code := entry[entry.index(_ELF) :], "")
                    return code
        return None
