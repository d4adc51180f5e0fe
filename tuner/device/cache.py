"""Built programs on disk, by device and driver."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import platformdirs

from tuner.kernels.core.limits import parse_size
from tuner.kernels.core.plan import Program
from tuner.kernels.core.target import Target


def cache_folder() -> Path:
    return Path(os.environ.get("TUNER_CACHE") or platformdirs.user_cache_dir("conv-tuner"))


def cache_limit_bytes() -> int:
    return parse_size(os.environ.get("TUNER_CACHE_SIZE", "256MB"))


class ProgramCache:
    """An entry starts with its own checksum, since a driver may crash on a damaged binary.

    The cache only saves time, so a folder that cannot be read or written counts as empty.
    """

    def __init__(self, target: Target) -> None:
        self._folder = cache_folder() / "programs"
        self._device = hashlib.sha256(repr((target.identity, target.platform)).encode()).hexdigest()[:12]
        self._limit_bytes = cache_limit_bytes()
        self._added_bytes = 0

    def __contains__(self, program: Program) -> bool:
        return self.get(program) is not None

    def get(self, program: Program) -> bytes | None:
        with suppress(OSError):
            entry = self._path(program).read_bytes()
            if hashlib.sha256(entry[32:]).digest() == entry[:32]:
                os.utime(self._path(program))
                return entry[32:]
        return None

    def put(self, program: Program, binary: bytes) -> None:
        draft = self._folder / uuid4().hex
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(hashlib.sha256(binary).digest() + binary)
            draft.replace(self._path(program))
        with suppress(OSError):
            draft.unlink()  # what a full disk cut short
        self._added_bytes += len(binary)
        if self._added_bytes > self._limit_bytes // 64:
            self.trim()

    def trim(self) -> None:
        """Removes the entries that were used longest ago, down to the size limit."""
        self._added_bytes, kept_bytes = 0, 0
        with suppress(OSError):
            entries = [(path.stat(), path) for path in self._folder.iterdir()]
            for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
                kept_bytes += stat.st_size
                if kept_bytes > self._limit_bytes:
                    path.unlink(missing_ok=True)

    def _path(self, program: Program) -> Path:
        return self._folder / f"{self._device}-{program.digest[:40]}"
