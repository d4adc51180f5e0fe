"""The installed command, in a process of its own."""

import subprocess
import sys

TUNER = [sys.executable, "-m", "tuner"]
TINY = "mb1ic4ih6oc4kh3ph1"


def tuner(*args, **options):
    return subprocess.run([*TUNER, *map(str, args)], capture_output=True, text=True, check=False, **options)
