"""The C sources, as users and devices get them."""

import hashlib
import re
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parent
PROVIDER_NAME = "TunerExecutionProvider"
GREETING_START = "conv-tuner runner "


def text_of(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")


def runtime_files() -> list[tuple[str, str]]:
    """Returns a bundle's names and texts. Users compile one file, so it has the others in it."""
    source = _joined("tuner_runtime.c", r".+\.c")
    return [("tuner_runtime.c", source), *((n, text_of(n)) for n in ("tuner_runtime.h", "CMakeLists.txt"))]


@cache
def runner_greeting() -> str:
    """Returns the first line that a runner prints. Its version changes with any of its sources."""
    return GREETING_START + hashlib.sha256(_joined("runner.c").encode()).hexdigest()[:16]


def runner_source() -> str:
    """Returns one file, which needs no option but the library that has `dlopen`."""
    return f'#define RUNNER_GREETING "{runner_greeting()}"\n' + _joined("runner.c")


def provider_source() -> str:
    """Returns one file, whose first lines say how to build it."""
    return _joined("provider.c")


def _joined(name: str, included: str = ".+") -> str:
    """Returns the text with each file that the pattern `included` matches in the place of its `#include`."""
    line = re.compile(rf'^#include "({included})"\n', re.MULTILINE)
    return line.sub(lambda found: _joined(found[1], included) + "\n", text_of(name))
