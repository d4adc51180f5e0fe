"""The one place that starts a process to talk to."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress


class Process:
    """It leads a session of its own, so Ctrl-C reaches the parent alone. What it prints goes to a log."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str] | None = None, *, buffered: bool = True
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
                start_new_session=True,
            )
        except OSError:
            self._log.close()
            raise
        assert self._popen.stdin and self._popen.stdout
        self.input, self.output = self._popen.stdin, self._popen.stdout

    def exit_code(self, within_s: float = 0) -> int | None:
        """None if it is still running by then. A signal's number is negative."""
        with suppress(subprocess.TimeoutExpired):
            return self._popen.wait(within_s)
        return None

    def last_words(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
        return " ".join(self._log.read().decode(errors="replace").split())

    def kill(self) -> None:
        """With the processes that it started. Safe from any thread."""
        with suppress(OSError):
            if self._popen.returncode is None and hasattr(os, "killpg"):
                os.killpg(self._popen.pid, signal.SIGKILL)
            self._popen.kill()

    def close(self) -> None:
        """Whoever reads and writes the streams closes them."""
        self.kill()
        self.exit_code(0.1)  # a driver can hold on to a dying process
        self._log.close()
