"""Mesa's compilers for Mali and Adreno, under qemu, on stand-ins for the kernel's drivers.

They give static counts for a program and compute nothing. Run this under scripts/with-mesa.sh.
"""

import hashlib
import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tuner.kernels.core.target import Target
from tuner.kernels.matmul.feature import Claims
from tuner.kernels.probes.features import claimed

GPUS = {
    "Mali-G52": ("panfrost", "PAN_GPU_ID=7212"),
    "Mali-G610": ("panfrost", "PAN_GPU_ID=a867"),
    "Adreno-660": ("freedreno", "FD_GPU_ID=660"),
}
ARM_LIBRARIES = Path("/usr/lib/aarch64-linux-gnu")
_ROOT = Path(__file__).parents[2] / "build" / "mesa"


@dataclass(frozen=True)
class Counts:
    """Private memory includes spills. Only Mali's compiler counts cycles, for a pass through all the code."""

    most_items: int
    private_bytes: int
    cycles: float | None


class Compiler:
    """A build takes seconds under qemu, so what the compiler said of each program is kept beside Mesa."""

    def __init__(self, gpu, scratch, *, newer=False):
        self._gpu, self._scratch, self._process = gpu, Path(scratch), None
        self._newer, self._folder = newer, _ROOT / ("newer" * newer) / "counts" / gpu
        self._folder.mkdir(parents=True, exist_ok=True)
        facts = json.loads(self._kept("device", self._start).rpartition("device ")[2])
        extensions = facts.pop("extensions").split()
        self.target = Target(
            **facts,
            platform="rusticl",
            max_work_item_sizes=[facts["max_work_group_size"]] * 3,
            half_math="cl_khr_fp16" in extensions,
            features=claimed(Claims(extensions)),
        )

    def said(self, program):
        """The newer compiler also lists its instructions."""
        name = hashlib.sha256(program.compiled_source.encode()).hexdigest()
        return self._kept(name, lambda: self._build(program))

    def counts(self, program):
        """By kernel. Mesa compiles each twice, with and without a global offset, and the worse counts."""
        said = self.said(program)
        kernels = re.findall(r"^kernel (\w+) (\d+) (\d+)$", said, re.MULTILINE)
        assert kernels, said
        cycles = [float(found) for found in re.findall(r"([\d.]+) cycles", said)]
        spilled = re.search(r"[1-9]\d*:\d+ spills", said)
        assert not spilled or any(int(private) for *_, private in kernels), said
        most = max(cycles) if cycles and len(kernels) == 1 else None
        return {name: Counts(int(items), int(private), most) for name, items, private in kernels}

    def close(self):
        if self._process:
            self._process.kill()
            self._process.communicate()

    def _kept(self, name, ask):
        path = self._folder / name
        if not path.exists():
            path.write_text(ask())
        return path.read_text()

    def _start(self):
        program, source = self._scratch / "compile", Path(__file__).with_name("compile.c")
        command = ["aarch64-linux-gnu-gcc", "-idirafter", "/usr/include", source, "-o", program]
        command += [ARM_LIBRARIES / "libOpenCL.so.1", "-rdynamic", "-Wl,--allow-shlib-undefined"]
        subprocess.run(command, check=True)
        driver, model = GPUS[self._gpu]
        settings = [f"LD_PRELOAD={ARM_LIBRARIES}/lib{driver}_noop_drm_shim.so", f"RUSTICL_ENABLE={driver}"]
        settings += [model, "MESA_SHADER_CACHE_DISABLE=true"]
        settings += [f"LD_LIBRARY_PATH={ARM_LIBRARIES}"]  # which qemu looks for under `root` first
        root = ["-L", _ROOT / "newer"] * self._newer
        self._process = subprocess.Popen(
            ["qemu-aarch64", *root, *(part for one in settings for part in ("-E", one)), program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"BIFROST_MESA_DEBUG": "shaderdb" + ",shaders" * self._newer},
        )
        return self._read_until("device ")

    def _build(self, program):
        if not self._process or self._process.poll() is not None:
            self._start()
        source = self._scratch / "program.cl"
        source.write_text(program.compiled_source)
        print(source, program.options, sep="\t", file=self._process.stdin, flush=True)
        return self._read_until("done")

    def _read_until(self, start):
        said = ""
        for line in self._process.stdout:
            said += line
            if line.startswith(start):
                return said
        raise AssertionError(f"the compiler for {self._gpu} ended with {self._process.wait()}: {said}")
