"""One `ssh` or `adb shell` process, and the bytes that go through it."""

import os
import re
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue

from tuner.closing import Closing
from tuner.device.address import Address
from tuner.errors import DeviceError
from tuner.process.start import Process
from tuner.runtime.wire import Frame, LinkError, Reply, Request, frame_bytes, read_frame

SILENCE_S = 20.0  # the runner sends a beat every second while it works
_MAX_CHATTER_BYTES = 1 << 20  # from login scripts

_INSTALL = {"ssh": "an OpenSSH client", "adb": "Android's platform tools (on Debian, the package adb)"}
# The first pattern that the tool's last words match gives the remedy.
_REMEDIES = {
    "ssh": {
        "host key|identification has changed": "Log in once with ssh, and check the host's key",
        "permission denied|authentication": "No password can be asked for: add your key with ssh-copy-id, "
        "and unlock it with ssh-add",
        "resolve": "Check the host's name",
        "": "Check that the machine is on, that it runs sshd, and that `ssh` alone reaches it",
    },
    "adb": {
        "unauthorized|authorizing": "Unlock the phone, and allow USB debugging from this computer",
        "permissions": "Let this user open the USB device: install Android's udev rules, and join plugdev",
        "allocating a pty": "It needs Android 7 or later",
        "": "Plug it in with USB debugging on, or use `adb connect`; `adb devices` lists the serial numbers",
    },
}


class Link(Closing):
    """Threads do the reading and writing, so that no wait outlasts its limit when the other end is gone."""

    def __init__(self, address: Address, script: str) -> None:
        self.address = address
        try:
            self._process = Process(address.command(script), buffered=False)
        except FileNotFoundError:
            raise DeviceError(
                f"{address.tool} is not on the PATH. Install {_INSTALL[address.tool]}"
            ) from None
        self._outgoing: SimpleQueue[bytes] = SimpleQueue()
        self._incoming: SimpleQueue[bytes] = SimpleQueue()
        self._unread, self._ended = bytearray(), False
        for work in (self._write_all, self._read_all):
            threading.Thread(target=work, daemon=True).start()

    def send(self, data: bytes) -> None:
        """Sending no bytes ends the script's input."""
        self._outgoing.put(data)

    def line(self, start: str, within_s: float) -> str | None:
        """Returns the line from `start` on, or None if none comes in time. Login scripts may print others."""
        pattern, until = re.compile(rf"({re.escape(start)}.*)\n".encode()), time.monotonic() + within_s
        while not (found := pattern.search(bytes(self._unread))):
            if len(self._unread) > _MAX_CHATTER_BYTES or not self._receive(until - time.monotonic()):
                return None
        del self._unread[: found.end()]
        return found[1].decode(errors="replace")

    def ask(self, kind: Request, payload: bytes, deadline_s: float) -> Frame:
        """The runner keeps the deadline, so that neither a slow link nor a lost one counts against it."""
        self.send(frame_bytes(kind, payload, deadline_s))
        while (frame := read_frame(self._read)).kind is Reply.BEAT:
            pass
        return frame

    def cause(self) -> str:
        """Returns why nothing more comes."""
        self._process.exit_code(1 if self._ended else 0)
        silent = "the connection was closed" if self._ended else "there was no answer in time"
        return self._process.last_words().rstrip(".") or silent

    def unreachable(self) -> LinkError:
        cause, remedies = self.cause(), _REMEDIES[self.address.tool]
        remedy = next(remedies[words] for words in remedies if re.search(words, cause, re.IGNORECASE))
        return LinkError(f"cannot reach {self.address}: {cause}. {remedy}")

    def kill(self) -> None:
        """Any thread may call this. The runner ends when its input does."""
        self._process.kill()
        self._outgoing.put(b"")
        self._incoming.put(b"")

    def close(self) -> None:
        self.kill()
        self._process.close()

    def _read(self, size: int) -> bytes:
        while len(self._unread) < size:
            if not self._receive(SILENCE_S):
                raise LinkError(self.cause())
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def _receive(self, within_s: float) -> bool:
        with suppress(Empty):
            data = b"" if self._ended else self._incoming.get(timeout=max(within_s, 0))
            self._unread += data
            self._ended = not data
            return not self._ended
        return False

    def _write_all(self) -> None:
        with suppress(OSError), self._process.input as stream:
            while data := memoryview(self._outgoing.get()):
                while data:
                    data = data[os.write(stream.fileno(), data) :]

    def _read_all(self) -> None:
        with suppress(OSError), self._process.output as stream:
            while data := stream.read(1 << 16):
                self._incoming.put(data)
        self._incoming.put(b"")
