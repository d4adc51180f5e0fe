"""The end of plans.bin, with weights and compiled programs, as parts/store.c reads it."""

import hashlib
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from tuner.errors import InputError
from tuner.kernels.core.limits import format_size
from tuner.runtime.encoding import text, u32

MAX_WEIGHT_BYTES = 1536 << 20


@dataclass(frozen=True)
class Binaries:
    """Holds compiled programs by their digests. They serve only a driver that names the same `compiler`."""

    compiler: str = ""
    by_digest: Mapping[str, bytes] = field(default_factory=dict)


def check_weight_bytes(size_bytes: int) -> None:
    if size_bytes > MAX_WEIGHT_BYTES:
        raise InputError(
            f"the weights are past a bundle's limit of {format_size(MAX_WEIGHT_BYTES)}; "
            "export fewer models or types, or use --dtype f16"
        )


class Store:
    """Equal pieces are stored once."""

    def __init__(self) -> None:
        self.pieces: list[memoryview] = []
        self.size_bytes = 0
        self._places: dict[bytes, bytes] = {}

    def place(self, piece: memoryview) -> bytes:
        """Returns the offset and the checksum of these bytes."""
        if (key := hashlib.sha256(piece).digest()) not in self._places:
            self._places[key] = u32(self.size_bytes, zlib.crc32(piece))
            self.size_bytes += len(piece)
            check_weight_bytes(self.size_bytes)
            self.pieces.append(piece)
        return self._places[key]

    def place_binaries(self, binaries: Binaries) -> bytes:
        """Returns their list. One that would pass the limit is left out, since its source can serve."""
        listed = [
            text(digest[:40]) + u32(len(binary)) + self.place(memoryview(binary))
            for digest, binary in binaries.by_digest.items()
            if self.size_bytes + len(binary) <= MAX_WEIGHT_BYTES
        ]
        return b"".join([text(binaries.compiler), u32(len(listed)), *listed])
