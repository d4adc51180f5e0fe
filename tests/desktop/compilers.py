"""Intel's offline compiler, LLVM's back end for AMD's GPUs, and NVIDIA's assembler.

They give static counts for a program and compute nothing. `make test-desktop` unpacks them into
build/desktop.
"""

import hashlib
import json
import re
import subprocess
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tuner.kernels.core.target import Target
from tuner.kernels.matmul.feature import Claims
from tuner.kernels.probes.features import claimed

_ROOT = Path(__file__).parents[2] / "build" / "desktop"
_LIBRARIES = _ROOT / "usr/lib/x86_64-linux-gnu"
_LLVM = _ROOT / "usr/lib/llvm-22"
_MATRIX = r"\b(dpas\.\dx\d|v_wmma_\w+|v_mfma_\w+)"

# Compute units as OpenCL counts them, on one card with each chip.
INTEL = {"tgllp": 96, "dg2": 512, "arl-h": 128, "bmg": 160}
AMD = {"gfx906": 60, "gfx1030": 40, "gfx1100": 48, "gfx1201": 32, "gfx90a": 104, "gfx942": 304}
NVIDIA = {"sm_52": 16, "sm_60": 56, "sm_61": 20, "sm_75": 40, "sm_86": 68, "sm_120": 84}


class Counts(NamedTuple):
    registers: int
    spilled_bytes: int  # with whatever else the kernel keeps in private memory
    in_loops: dict[str, int]  # the matrix instructions that stand in a loop, by name


class Refused(Exception):
    """The compiler's message."""


@cache
def target_of(chip):
    facts = {"half_math": True, "max_work_group_size": 256, "local_memory_bytes": 65536}
    if chip in INTEL:
        with tempfile.TemporaryDirectory() as folder:
            claims = Claims(_ocloc(folder, "query", "CL_DEVICE_EXTENSIONS", "-device", chip).split())
        facts |= {"vendor": "Intel", "compute_units": INTEL[chip], "max_work_group_size": 512}
    elif chip in AMD:
        claims, facts = Claims(name=chip), facts | {"vendor": "AMD", "compute_units": AMD[chip]}
    else:
        claims = Claims(nvidia=int(chip[3:]))
        facts = {"vendor": "NVIDIA", "compute_units": NVIDIA[chip], "max_work_group_size": 1024}
        facts |= {"local_memory_bytes": 49152}
    sizes = [facts["max_work_group_size"]] * 3
    return Target(name=chip, **facts, max_work_item_sizes=sizes, features=claimed(claims))


def counts(chip, program):
    """By kernel. What the compiler said of each program is kept beside it."""
    path = _ROOT / "counts" / chip / hashlib.sha256(program.compiled_source.encode()).hexdigest()
    if not path.exists():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "program.cl").write_text(program.compiled_source)
            found = (_intel if chip in INTEL else _amd if chip in AMD else _nvidia)(folder, chip, program)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            json.dump(found, file)
        Path(file.name).replace(path)
    return {kernel: Counts(*one) for kernel, one in json.loads(path.read_text()).items()}


def _intel(folder, chip, program):
    options = ["-options", program.options, "-output", "program", "-output_no_suffix"]
    _ocloc(folder, "compile", "-file", "program.cl", "-device", chip, *options)
    _ocloc(folder, "disasm", "-file", "program.bin", "-device", chip, "-dump", "dump")
    found = {}
    described = Path(folder, "dump/.ze_info").read_text().partition("kernels_misc_info")[0]
    for kernel, facts in re.findall(r"^  - name: +(\w+)\n((?:    .*\n)*)", described, re.MULTILINE):
        listing = Path(folder, f"dump/.text.{kernel}.asm").read_text()
        used = {int(number) for number in re.findall(r"\br(\d+)", listing)}
        spilled = sum(
            map(int, re.findall(r"^ {8}size: +(\d+)", facts.partition("per_thread_memory")[2], re.M))
        )
        found[kernel] = Counts(len(used), spilled, _in_loops(listing, r"L\d+"))
    return found


def _amd(folder, chip, program):
    (libraries,) = _ROOT.glob("usr/lib/llvm-*/lib/clang/*/amdgcn/bitcode")
    options = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={chip}", f"--rocm-device-lib-path={libraries}"]
    listing, found = _clang(folder, program, *options), {}
    for kernel in re.findall(r"\.amdhsa_kernel (\w+)", listing):
        code, _, facts = listing.partition(f"\n{kernel}:")[2].partition(".amdhsa_kernel")
        registers, spilled = (
            int(re.search(rf"; {name}: (\d+)", facts)[1]) for name in ("NumVgprs", "ScratchSize")
        )
        found[kernel] = Counts(registers, spilled, _in_loops(code, r"\.LBB\d+_\d+"))
    return found


def _nvidia(folder, chip, program):
    """LLVM stands in for the driver's compiler. The assembler is NVIDIA's own."""
    options = ["-target", "nvptx64-nvidia-nvcl", f"-march={chip}", "-Dasm=__asm__"]
    options += ["-Dget_global_offset(axis)=0"]  # which LLVM's library lacks
    options += ["-Xclang", "-target-feature", "-Xclang", "+ptx88"]
    for library in ("usr/lib/clc/nvptx64--nvidiacl.bc", "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc"):
        options += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", _ROOT / library]
    _clang(folder, program, *options)
    (assembler,) = _ROOT.glob("nvidia/cuda_nvcc/bin/ptxas")
    said = _run(folder, assembler, "-v", "-arch", chip, "program.s")
    pattern = r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers"
    return {
        name: Counts(int(used), int(spilled), {}) for name, spilled, used in re.findall(pattern, said, re.S)
    }


def _in_loops(listing, label):
    """A loop is what lies between a label and a later jump to it."""
    starts = {found[1]: found.start() for found in re.finditer(rf"^({label}):", listing, re.MULTILINE)}
    jumps = re.finditer(rf"[ \t]({label})\b", listing)
    loops = [(starts[one[1]], one.start()) for one in jumps if starts.get(one[1], one.start()) < one.start()]
    named = re.finditer(_MATRIX, listing)
    return Counter(one[1] for one in named if any(start < one.start() < end for start, end in loops))


def _clang(folder, program, *options):
    clang = [_LLVM / "bin/clang", "-resource-dir", _LLVM / "lib/clang/22", "-fintegrated-cc1"]
    _of_debian(folder, *clang, "-x", "cl", *program.options.split(), *options, "-O3", "-S", "program.cl")
    return Path(folder, "program.s").read_text()


def _ocloc(folder, *arguments):
    (program,) = _ROOT.glob("usr/bin/ocloc-*")
    return _of_debian(folder, program, *arguments)


def _of_debian(folder, *command):
    """Its programs need their own C library, and so its loader."""
    return _run(folder, _LIBRARIES / "ld-linux-x86-64.so.2", "--library-path", _LIBRARIES, *command)


def _run(folder, *command):
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise Refused(done.stdout)
    return done.stdout
