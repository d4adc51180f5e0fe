"""What `--remote` names, and the command that runs a script there."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from tuner.errors import InputError

CONNECT_S = 10
_LONGEST = 150
# No name starts with a dash or holds a character that a shell acts on: ssh may hand it to a ProxyCommand.
_NAME = r"\w[\w.-]*"
_HOST = rf"(?:(?P<host>{_NAME})|\[(?P<ip6>[0-9A-Fa-f:.]+(?:%\w+)?)\])(?::(?P<port>\d{{1,5}}))?"
_SSH = re.compile(rf"(?P<user>\w[\w.@+-]*@)?{_HOST}", re.ASCII)
_ADB = re.compile(r"[\w\[][\w.:%\[\]-]*", re.ASCII)
_SSH_OPTIONS = (
    "BatchMode=yes",  # a sweep reconnects when nobody is there to type
    f"ConnectTimeout={CONNECT_S}",
    "ClearAllForwardings=yes",
    "ControlMaster=no",  # a master would take the other connections with it when it is ended
    "RemoteCommand=none",
)


@dataclass(frozen=True)
class Address:
    tool: str  # ssh or adb
    name: str  # [USER@]HOST[:PORT], or a serial number

    def __post_init__(self) -> None:
        pattern = {"ssh": _SSH, "adb": _ADB}.get(self.tool)
        match = pattern.fullmatch(self.name) if pattern and len(self.name) <= _LONGEST else None
        if not match or not 0 < int(match.groupdict().get("port") or 22) < 65536:
            raise InputError(
                f"--remote takes ssh:[USER@]HOST[:PORT] or adb:SERIAL, not {str(self).strip(':')!r:.200}"
            )

    @classmethod
    def parse(cls, text: str) -> "Address":
        tool, _, name = text.strip().partition(":")
        return cls(tool.lower(), name.removeprefix("//"))

    def __str__(self) -> str:
        return f"{self.tool}:{self.name}"

    @property
    def machine(self) -> str:
        """Returns the address without the user, which is the same whoever logs in."""
        return f"{self.tool}:{self.name.rpartition('@')[2]}"

    def command(self, script: str) -> list[str]:
        """`script` is one line for `sh`, whatever the login shell is."""
        line = f"sh -c {shlex.quote(script)}"
        if self.tool == "adb":
            return ["adb", "-s", self.name, "shell", "-T", "-e", "none", line]
        parts = _SSH.fullmatch(self.name)
        assert parts
        options = [f"-o{option}" for option in _SSH_OPTIONS] + [f"-p{parts['port']}"] * bool(parts["port"])
        destination = (parts["user"] or "") + (parts["host"] or parts["ip6"])
        return ["ssh", "-T", "-a", "-x", "-e", "none", *options, "--", destination, line]


@dataclass(frozen=True)
class RemoteMachine:
    """Another machine, with all that is needed to reach it again."""

    address: Address
    runner: Path | None = None  # a ready one on this machine, to copy there
    host: str = field(default="", compare=False)  # this and the rest are known once it has answered
    cores: int = field(default=1, compare=False)
    available_bytes: int = field(default=0, compare=False)
    booted: float = field(default=0.0, compare=False)  # in seconds since the epoch

    @classmethod
    def named(cls, remote: str | None, runner: str | Path | None) -> "RemoteMachine | None":
        """Reads the values of `--remote` and `--runner`."""
        if remote is None:
            if runner is not None:
                raise InputError("--runner goes with --remote")
            return None
        return cls(Address.parse(remote), None if runner is None else Path(runner).absolute())
