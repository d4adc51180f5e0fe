"""The messages between the tuner and the runner. runner/frame.c is the other end, and describes a frame."""

import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from tuner.errors import DeviceError
from tuner.runtime.encoding import u32

MAX_PAYLOAD_BYTES = 64 << 20

Request = IntEnum(
    "Request",
    "HELLO RESTART DEVICES OPEN BUILD STORE DROP HOLD LOAD_PLANS POISON TIME PROFILE COMPARE KERNELS CLOCKS "
    "SAMPLE_MODEL COMPILER BINARY",
    start=0,
)
Reply = IntEnum("Reply", "DONE FAILED BEAT LATE DIED REFUSED", start=0)


class RuntimeStatus(IntEnum):
    """Lists the values of `tuner_rt_status` that the tuner tells apart."""

    FILE_ERROR = 3
    NO_OPENCL = 7
    BUILD_ERROR = 8
    OPENCL_ERROR = 9
    OUT_OF_MEMORY = 10


class LinkError(DeviceError):
    """The connection failed, fell silent or damaged a message. No configuration is to blame."""


@dataclass
class Frame:
    """A reply, whose payload is read from the front."""

    kind: Reply
    took_s: float
    payload: bytes
    at: int = 0

    @property
    def more(self) -> bool:
        return self.at < len(self.payload)

    def take(self, layout: str) -> tuple[Any, ...]:
        """`layout` is as for `struct`."""
        try:
            values = struct.unpack_from(f"<{layout}", self.payload, self.at)
        except struct.error:
            raise LinkError("a reply was cut short") from None
        self.at += struct.calcsize(f"<{layout}")
        return values

    def take_text(self) -> str:
        encoded: bytes = self.take(f"{self.take('I')[0]}sx")[0]
        return encoded.decode(errors="replace")


def frame_bytes(kind: int, payload: bytes, time_s: float) -> bytes:
    head = u32(kind, len(payload), round(min(1000 * time_s, 2**32 - 1)), zlib.crc32(payload))
    return head + u32(zlib.crc32(head)) + payload


def read_frame(read: Callable[[int], bytes]) -> Frame:
    """`read` gives exactly as many bytes as it is asked for."""
    head = read(20)
    kind, size, ms, crc, head_crc = struct.unpack("<5I", head)
    if zlib.crc32(head[:16]) == head_crc and size <= MAX_PAYLOAD_BYTES and kind < Reply.REFUSED:
        payload = read(size)
        if zlib.crc32(payload) == crc:
            return Frame(Reply(kind), ms / 1000, payload)
    raise LinkError("a message was damaged on the way")
