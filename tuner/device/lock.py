"""One sweep at a time on a physical unit."""

import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def exclusive(unit: str) -> Iterator[None]:
    """Waits for `unit`. CPU cores are locked one by one, since two sets of them may overlap."""
    parts = [f"cpu:{core}" for core in unit[4:].split(",")] if unit.startswith("cpu:") else [unit]
    with ExitStack() as held:
        for part in parts:
            name = re.sub(r"\W", "-", part)
            lock = FileLock(Path(tempfile.gettempdir(), f"conv-tuner-{name}.lock"), mode=0o666)
            try:
                held.enter_context(lock.acquire(timeout=0))
            except Timeout:
                warnings.warn(f"waiting for another sweep on {unit} to finish", stacklevel=1)
                held.enter_context(lock.acquire())
        yield
