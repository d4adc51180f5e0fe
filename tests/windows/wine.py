"""Starting programs for Windows under Wine, and building them with mingw-w64."""

import subprocess
from pathlib import Path

from tests.runtime.native import STRICT

VENV = Path(__file__).parents[2] / "build" / "windows" / "venv"
TUNER, PYTHON = VENV / "Scripts" / "tuner.exe", VENV / "Scripts" / "python.exe"
PATIENCE_S = 300


def windows_path(path):
    return f"Z:{path}".replace("/", "\\")


def start(*command):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(["wine-stable", *map(str, command)], encoding="utf-8", **pipes)


def run(*command, code=0):
    """Returns what it printed on both streams."""
    process = start(*command)
    printed = "".join(process.communicate(timeout=PATIENCE_S))
    assert process.returncode == code, printed
    return printed


def compile_c(*arguments):
    command = ["x86_64-w64-mingw32-gcc-win32", *STRICT, "-O2", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
