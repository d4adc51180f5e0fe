"""The one place that starts a process to talk to."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tuner.errors import Fault, Status

_OWN_CONSOLE = getattr(subprocess, "CREATE_NO_WINDOW", 0)  # what a session is on Windows


class Process:
    """What it prints goes to a log. With `own_session`, Ctrl-C reaches the parent alone."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        *,
        folder: Path | None = None,
        buffered: bool = True,
        own_session: bool = True,
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._popen = subprocess.Popen(
                command,
                bufsize=-1 if buffered else 0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=environment,
                cwd=folder,
                start_new_session=own_session,
                creationflags=_OWN_CONSOLE if own_session else 0,
            )
        except OSError:
            self._log.close()
            raise
        assert self._popen.stdin and self._popen.stdout
        self.input, self.output = self._popen.stdin, self._popen.stdout

    def exit_code(self, within_s: float = 0) -> int | None:
        """Returns None if it is still running by then. A signal's number is negative."""
        with suppress(subprocess.TimeoutExpired):
            return self._popen.wait(within_s)
        return None

    def last_words(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
        return " ".join(self._log.read().decode(errors="replace").split())

    def death(self) -> Fault:
        code = self.exit_code(5) or 0
        shown = hex(code) if code > 255 else code  # as Windows lists its causes of a crash
        cause = signal.strsignal(-code) if code < 0 else f"exit code {shown}"
        return death(code == -9, str(cause), self.last_words())

    def kill(self) -> None:
        """Kills the processes that it started too. Any thread may call this.

        Windows has no such groups. There, those of our children end when their input does.
        """
        with suppress(OSError):
            if self._popen.returncode is None and sys.platform != "win32":
                os.killpg(self._popen.pid, signal.SIGKILL)
            self._popen.kill()

    def close(self) -> None:
        """Whoever reads and writes the streams closes them."""
        self.kill()
        self.exit_code(0.1)  # a driver can hold on to a dying process
        self._log.close()


def death(killed: bool, cause: str, words: str) -> Fault:
    if killed:
        return Fault(Status.OUT_OF_MEMORY, "the system killed the process, as it does when memory runs out")
    return Fault(Status.CRASH, f"the process died ({cause}) {words}".strip())
