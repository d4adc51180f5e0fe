"""Builds, checks and times plans through the runner. The references come from here."""

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tuner.device import gpu_clock
from tuner.device.address import RemoteMachine
from tuner.device.cache import cache_limit_bytes
from tuner.device.listing import Device, position_of
from tuner.device.measure import timing
from tuner.device.measure.answers import Answers, AnswersKey
from tuner.device.measure.measurer import KEPT_PROBLEMS, Compiler, KernelNeeds, Measurer, Sampled
from tuner.device.measure.stopwatch import BUSY_PROGRAM, Burst, Timed
from tuner.device.remote.link import Link
from tuner.device.remote.replies import listed_devices, raise_failure
from tuner.errors import DeviceError
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Buffer, Plan, Program
from tuner.kernels.steps.model_plan import ModelPlan
from tuner.process.child import Deadline
from tuner.runtime.bundle import bundle_bytes
from tuner.runtime.encoding import buffer_bytes, plan_bytes, program_bytes, text, u32, u64
from tuner.runtime.models import TYPES, BundledModel
from tuner.runtime.wire import Frame, Reply, Request

_CHUNK_BYTES = 2 << 20
_STORED_BYTES = 2 << 30  # of tensors on the device's disk, beside the problem in use
_DISK_S = 600.0  # for moving tensors to or from that disk, which may be a slow card
_IDLE_WORKSPACE_BYTES = 32 << 20  # more is given back between calls, since builders share the memory


class _Stored(NamedTuple):
    file: int
    size_bytes: int
    buffers: Sequence[Buffer]


class RemoteMeasurer(Measurer):
    """It lasts as long as its link. So do the tensors that it has sent, even when a kernel crashes."""

    _rested_s = 0.0  # the device idles whenever a message travels

    def __init__(
        self, link: Link, remote: RemoteMachine, lost_session: str, environment: Mapping[str, str]
    ) -> None:
        super().__init__()
        self._link = link
        texts = lost_session, *itertools.chain(*environment.items())
        hello = link.ask(Request.HELLO, b"".join(map(text, texts)), 0)
        self.session, host = hello.take_text(), hello.take_text()
        cores, available_bytes, disk_bytes, uptime_s = hello.take("IQQd")
        self.booted = time.time() - uptime_s  # by our clock, since many boards have none that keeps time
        if host in ("", "localhost"):  # as on every phone
            host = remote.address.machine.partition(":")[2]
        self._remote = replace(
            remote, host=host, cores=cores, available_bytes=available_bytes, booted=self.booted
        )
        self._room_bytes = min(_STORED_BYTES, disk_bytes // 2)
        self._stored: dict[AnswersKey, _Stored] = {}  # the one used longest ago first
        self._files = itertools.count()
        self._held: AnswersKey | None = None
        self.device: Device | None = None  # once it is open
        self.allow(Deadline(_DISK_S))

    def allow(self, deadline: Deadline) -> None:
        """Sets the device's own time for the requests to come, all together."""
        self._left_s, self._late = deadline.seconds, deadline.fault

    def restart(self) -> None:
        """Ends the runner's worker. The next one has no device open."""
        self._held = None
        self._link.ask(Request.RESTART, b"", 0)

    def devices(self) -> list[Device]:
        return list(dict.fromkeys(self._listed()))

    def open(self, device: Device) -> None:
        self._ask(Request.OPEN, u32(position_of(device, self._listed())), u64(cache_limit_bytes()))
        self.device, self._target = device, device.target

    def build(self, program: Program) -> None:
        self._ask(Request.BUILD, program_bytes(program))

    def compiler(self) -> Compiler:
        reply, texts = self._ask(Request.COMPILER), []
        while reply.more:
            texts.append(reply.take_text())
        return Compiler(texts[0], texts[1:])

    def binary(self, program: Program, rehearsals: Sequence[Plan]) -> bytes:
        plans = (plan_bytes(plan, {program: 0}) for plan in rehearsals)
        return self._ask(Request.BINARY, program_bytes(program), *plans).payload

    def sample_model(self, plan: ModelPlan, patterns: Sequence[Array], offsets: Array) -> Sampled:
        """Sends the model as a bundle, so that the runner takes the very path of a user's program."""
        bundle = bundle_bytes(self._target, [], [BundledModel(name="", dtype="f32", plan=plan)])
        file = self._send_file([np.frombuffer(bundle, np.uint8)])
        inputs = (u32(pattern.nbytes) + pattern.tobytes() for pattern in patterns)
        wanted = u32(file, len(offsets)) + offsets.astype("<u4").tobytes()
        reply = self._ask(Request.SAMPLE_MODEL, wanted, *inputs)
        (unwritten,), element = reply.take("Q"), next(iter(plan.outputs.values())).element
        return Sampled(np.frombuffer(reply.payload, element, len(offsets), reply.at), unwritten)

    def _hold(self, answers: Answers) -> None:
        key = answers.key
        stored = self._stored.pop(key) if key in self._stored else self._store(answers)
        self._stored[key] = stored
        self._answers = answers
        if self._held != key:
            self._held = None
            self._move(
                Request.HOLD, u32(stored.file, len(stored.buffers)), *map(buffer_bytes, stored.buffers)
            )
            self._held = key

    def _release(self, answers: Answers) -> None:
        self._held = None
        self._move(Request.HOLD, u32(0, 0))
        self._move(Request.DROP, u32(self._stored.pop(answers.key).file))

    def _listed(self) -> list[Device]:
        return listed_devices(self._ask(Request.DEVICES), self._remote)

    def _store(self, answers: Answers) -> _Stored:
        operands = answers.operands()
        filled = [buffer for buffer in operands.buffers if buffer.role != "output"]
        size_bytes = sum(buffer.size_bytes for buffer in filled)
        size_bytes += sum(4 * one.size for one in answers.regions)
        while self._stored and (
            len(self._stored) >= KEPT_PROBLEMS
            or size_bytes + sum(one.size_bytes for one in self._stored.values()) > self._room_bytes
        ):
            self._move(Request.DROP, u32(self._stored.pop(next(iter(self._stored))).file))
        expected = map(answers.read, answers.starts, (region.size for region in answers.regions))
        file = self._send_file(itertools.chain(*map(operands.pieces, filled), expected))
        return _Stored(file, size_bytes, operands.buffers)

    def _send_file(self, pieces: Iterable[Array]) -> int:
        """Returns the new file's number. Small pieces travel together, to save round trips."""
        file, offset, unsent = next(self._files), 0, bytearray()
        for piece in pieces:
            unsent += np.ascontiguousarray(piece).data
            while len(unsent) > _CHUNK_BYTES:
                self._move(Request.STORE, u32(file), u64(offset), bytes(unsent[:_CHUNK_BYTES]))
                del unsent[:_CHUNK_BYTES]
                offset += _CHUNK_BYTES
        self._move(Request.STORE, u32(file), u64(offset), bytes(unsent))
        return file

    @contextmanager
    def _load(self, answers: Answers, plans: Sequence[Plan]) -> Iterator[None]:
        self._hold(answers)
        self._plans = plans
        self._warm_burst: Burst | None = None
        self._ask(Request.LOAD_PLANS, u32(len(plans)), *map(plan_bytes, plans))
        yield
        if max(plan.workspace_bytes for plan in plans) > _IDLE_WORKSPACE_BYTES:
            self._ask(Request.LOAD_PLANS, u32(0))

    def _kernel_needs(self) -> list[KernelNeeds]:
        reply = self._ask(Request.KERNELS)
        return [KernelNeeds(*reply.take("QQ")) for _ in self._plans[0].run]

    def _clocks_shown(self) -> Mapping[str, Sequence[str]]:
        reply, shown = self._ask(Request.CLOCKS), {}
        while reply.more:
            name = reply.take_text()
            shown[name] = [reply.take_text() for _ in gpu_clock.FILES]
        return shown

    def _poison(self) -> None:
        self._ask(Request.POISON, u32(self._answers.poison))

    def _errors(self) -> tuple[float, float]:
        regions, buffers = self._answers.regions, self._stored[self._answers.key].buffers
        element = next(buffer.element for buffer in buffers if buffer.role == "output")
        reply = self._ask(Request.COMPARE, u32(TYPES[element], len(regions)), *(u32(*one) for one in regions))
        return self._answers.errors(reply.take_text(), *reply.take("dd"))

    def _warm(self, burst: Burst) -> None:
        self._warm_burst = burst

    def _time(self, bursts: Sequence[Burst]) -> list[Timed]:
        warm_us = round(timing.WARM_UP_S * 1e6) if self._warm_burst else 0
        numbers = itertools.chain(self._warm_burst or bursts[0], *bursts)
        reply = self._ask(Request.TIME, program_bytes(BUSY_PROGRAM), u32(warm_us, 1 + len(bursts), *numbers))
        times = [Timed(*(1e6 * time_s for time_s in reply.take("4d"))) for _ in bursts]
        # A coarse clock can show no time at all.
        return [timed._replace(clock_us=max(timed.clock_us, 0.001)) for timed in times]

    def _at_once(self, round_us: float) -> int:
        return max(1, min(7, int(200_000 / round_us)))

    def _profile(self, plan: int) -> list[tuple[str, float]]:
        reply = self._ask(Request.PROFILE, u32(plan))
        return [(launch.stage, reply.take("d")[0] * 1e6) for launch in self._plans[plan].run]

    def _ask(self, kind: Request, *parts: bytes) -> Frame:
        reply = self._link.ask(kind, b"".join(parts), max(self._left_s, 0))
        self._left_s -= reply.took_s
        if reply.kind is not Reply.DONE:
            raise_failure(reply, self._remote, self._late)
        return reply

    def _move(self, kind: Request, *parts: bytes) -> None:
        """Sends a request that moves tensors, and so takes a time that no configuration answers for."""
        reply = self._link.ask(kind, b"".join(parts), _DISK_S)
        if reply.kind is not Reply.DONE:
            late = DeviceError(f"the disk of {self._remote.address} does not answer")
            raise_failure(reply, self._remote, late)
