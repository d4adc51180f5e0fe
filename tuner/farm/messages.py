"""What a station and the sweep say to each other.

The station greets, and gets an order. From then on it makes calls, and the sweep only replies.
"""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import tuner
from tuner.device.discovery.listing import Device
from tuner.kernels.core.layer import Layer
from tuner.kernels.methods import code_hash

if TYPE_CHECKING:
    from tuner.sweep.settings import Settings

STATION = "tuner.sweep.farm.station"


@dataclass(frozen=True)
class Machine:
    identity: str  # the same for all its containers, and not for boards that were given one name
    cores: frozenset[int]  # those that the station's processes may use


@dataclass(frozen=True)
class Survey:
    """An order to find the devices."""

    texts: tuple[str, ...]


@dataclass(frozen=True)
class Post:
    """An order to work one device."""

    device: Device
    host: str
    settings: "Settings"
    sharers: int  # stations whose builders run on the same cores at the same time, this one included
    paced: bool  # it has twins to be compared with, or may get some


@dataclass(frozen=True)
class Stint:
    """Layers that no twin touches until they are given back."""

    layers: list[Layer]
    seconds: float
    inherited: bool  # some have been in a stint before, and may be owed finals
    careful: bool  # no launch until its mark is stored


@dataclass(frozen=True)
class Outlook:
    """What is left of a stint."""

    layers: int
    trials: float
    finals_s: float = 0.0


class Call(NamedTuple):
    name: str
    args: tuple[Any, ...]
    answered: bool
    outlook: Outlook | None = None


class Reply(NamedTuple):
    value: Any
    winners: list[bytes]  # each a pickled list, of those found since the last reply
    recall: bool  # end the stint, and give back what is unfinished


@cache
def greeting() -> bytes:
    """Plain text, since a pickle from other code may not load."""
    digest, root = hashlib.sha256(), Path(tuner.__file__).parent
    folders = ("device", "search", "sweep")
    for path in [
        root / "db" / "records.py",
        *sorted(p for name in folders for p in (root / name).rglob("*.py")),
    ]:
        digest.update(path.read_bytes())
    return f"{code_hash()} {digest.hexdigest()[:32]}".encode()


def mismatch(frame: bytes) -> str | None:
    """Why a station that greets with `frame` cannot take part."""
    if frame == greeting():
        return None
    theirs = frame.decode(errors="replace").partition(" ")[0]
    what = (
        "search or measuring code"
        if theirs == code_hash()
        else f"kernel code ({theirs[:8]}, not {code_hash()[:8]})"
    )
    return f"it has other {what}; install the same release of tuner on both sides"
