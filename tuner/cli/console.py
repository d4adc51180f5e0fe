"""What a POSIX shell and terminal do for a command, and Windows leaves to the command itself."""

import ctypes
import errno
import glob
import io
import os
import stat
import sys
import threading

_INTERRUPTED = 130
_PATIENCE_S = 2.0


def prepare_console() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, since what we print must read back
    if sys.platform == "win32":
        if isinstance(sys.stderr, io.TextIOWrapper):  # both may go to one file
            sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
        ctypes.windll.kernel32.SetConsoleCtrlHandler(_HANDLER, True)


def with_patterns_expanded(args: list[str]) -> list[str]:
    if sys.platform != "win32":
        return args
    return [name for arg in args for name in ("*" in arg and sorted(glob.glob(arg))) or [arg]]  # noqa: PTH207


def reader_has_left(error: Exception) -> bool:
    """Says whether it comes from printing into a closed pipe, which Windows calls an invalid argument."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return not error.filename and stat.S_ISFIFO(os.fstat(1).st_mode)
    return isinstance(error, BrokenPipeError)


def _on_ctrl_c(_: int) -> bool:
    """Windows interrupts no wait for a lock or a pipe, so KeyboardInterrupt may come only after a long build.

    Ending without it is as safe as being killed.
    """
    timer = threading.Timer(_PATIENCE_S, _end)
    timer.daemon = True
    timer.start()
    return False  # Python's own handler comes next


def _end() -> None:
    from rich.console import Console

    Console(stderr=True).show_cursor()  # a progress bar hides it
    print("\nInterrupted.", file=sys.stderr, flush=True)
    os._exit(_INTERRUPTED)


if sys.platform == "win32":
    _HANDLER = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(_on_ctrl_c)
