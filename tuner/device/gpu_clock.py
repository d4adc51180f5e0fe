"""The clock of a board's GPU, where Linux shows it. A governor that changes it makes times vary."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

DEVFREQ = Path("/sys/class/devfreq")
FILES = ("cur_freq", "min_freq", "max_freq", "governor")  # runner/devices.c reads the same


class GpuClock(NamedTuple):
    mhz: float
    advice: str  # on pinning it; empty if it is pinned


def gpu_clock(shown: Mapping[str, Sequence[str]]) -> GpuClock | None:
    """`shown` has the text of `FILES` for each folder in `DEVFREQ`. Some of those are buses and memories."""
    for name, texts in sorted(shown.items()):
        now, least, most, governor = (text.strip() for text in texts)
        if re.search(r"\bgpu\b|mali|kgsl-3d0", name) and not re.search("bw|bus", name) and now.isdecimal():
            advice = (
                f"the governor {governor} changes the GPU's clock with the load. For steadier times, run "
                f"this there: echo performance | sudo tee {shlex.quote(f'{DEVFREQ}/{name}/governor')}"
            )
            pinned = least == most or governor in ("performance", "userspace", "powersave")
            return GpuClock(int(now) / 1e6, "" if pinned else advice)
    return None


def shown_here() -> dict[str, list[str]]:
    shown = {}
    for folder in DEVFREQ.glob("*"):
        with suppress(OSError):
            shown[folder.name] = [(folder / file).read_text(encoding="ascii") for file in FILES]
    return shown
