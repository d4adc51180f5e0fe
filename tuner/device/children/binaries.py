"""The compiled programs that a bundle carries. They come from its device, which may be another machine's.

PoCL compiles a kernel again at its first launch of each shape, and adds that code to the binary. So there
each program is built anew and launched as the plans launch it, before its binary is taken.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tuner.closing import Closing
from tuner.device.cache import ProgramCache
from tuner.device.children.child import OpenCLChild
from tuner.device.children.prebuild import prebuild
from tuner.device.listing import Device
from tuner.device.measure.measurer import SHIPPING_ENVIRONMENT, START_DEADLINE, Measurer
from tuner.device.remote.child import RemoteChild
from tuner.errors import DeviceGone, Fault
from tuner.escape import terminal_text
from tuner.kernels.core.plan import Plan, Program
from tuner.process.child import Deadline
from tuner.runtime.store import Binaries

_BUILD_S = 120.0
_SLOWEST_PER_S = 1e8  # operations


def is_pocl(device: Device) -> bool:
    return "portable" in device.target.platform.lower()


def compiled_programs(device: Device, plans: Sequence[Plan]) -> Binaries:
    """A program that yields no binary is left out with a warning, since the bundle has its source."""
    programs = {program.digest: program for plan in plans for program in plan.programs}
    pocl = is_pocl(device)
    rehearsals = _rehearsals(plans if pocl else ())
    if not pocl:
        prebuild(device, programs.values())
    found, causes = {}, []
    with _Source(device) as source:
        for digest, program in programs.items():
            try:
                binary = source.binary(program, rehearsals.get(digest, []))
            except Fault as fault:
                causes.append(str(fault))
                continue
            if cause := _unfit(binary, source.compiler.private_folders):
                causes.append(cause)
            else:
                found[digest] = binary
    if causes:
        said = f"{len(causes)} of {len(programs)} programs will be compiled on first load: {causes[0]}"
        warnings.warn(terminal_text(said), stacklevel=2)
    return Binaries(source.compiler.text, found)


def _rehearsals(plans: Iterable[Plan]) -> dict[str, list[Plan]]:
    """Returns, by a program's digest, a plan of one launch for each shape in which it is launched."""
    found: dict[str, dict[object, Plan]] = {}
    for plan in plans:
        buffers = {one.name: replace(one, role="workspace") for one in plan.buffers}
        for launch in (one for one in plan.prepare + plan.run if not one.program.binary_edits):
            own = found.setdefault(launch.program.digest, {})
            program = next((one.run[0].program for one in own.values()), launch.program)
            taken = tuple(buffers[arg] for arg in dict.fromkeys(launch.args) if isinstance(arg, str))
            shape = launch.kernel, launch.sizes, launch.first_group > 0
            own.setdefault(shape, Plan(taken, run=(replace(launch, program=program),)))
    return {digest: list(own.values()) for digest, own in found.items()}


def _unfit(binary: bytes, private_folders: Iterable[str]) -> str:
    """Returns why the binary cannot be shipped, or nothing."""
    for folder in (one.rstrip("/") for one in private_folders):
        if folder not in ("", "/tmp") and f"{folder}/".encode(errors="replace") in binary:
            return f"the driver writes the path {folder} into its binaries"
    return "" if binary else "the driver gives no binary"


class _Source(Closing):
    """Keeps its answers in the program cache, since PoCL's binaries differ from one build to the next."""

    def __init__(self, device: Device) -> None:
        self._device, self._cache = device, ProgramCache(device.target)
        self._child: RemoteChild | OpenCLChild[Measurer] | None = None
        try:
            self.compiler = self._opened().call(START_DEADLINE, Measurer.compiler)
        except BaseException:
            self.close()
            raise

    def binary(self, program: Program, rehearsals: Sequence[Plan]) -> bytes:
        key = Program(
            " ".join(["binary", program.digest, *(one.digest for one in rehearsals)]), self.compiler.text
        )
        if not (binary := self._cache.get(key)):
            run_s = sum(1 + one.operations / _SLOWEST_PER_S for one in rehearsals)
            try:
                binary = self._opened().call(
                    Deadline(2 * _BUILD_S + run_s), Measurer.binary, program, rehearsals
                )
            except Fault:
                self.close()  # a kernel may have damaged the child's memory
                raise
            self._cache.put(key, binary)
        return binary

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child = None

    def _opened(self) -> "RemoteChild | OpenCLChild[Measurer]":
        if not self._child:
            if remote := self._device.remote:
                self._child = RemoteChild(remote, SHIPPING_ENVIRONMENT)
            else:
                self._child = OpenCLChild[Measurer]("tuner.device.children.shipping:ShippingMeasurer")
            try:
                self._child.call(START_DEADLINE, Measurer.open, self._device)
            except Fault as fault:
                raise DeviceGone(self._device.target.name, fault) from None
        return self._child
