"""Finding the folder that is full. A driver that cannot write its files seldom says so."""

import errno
import os
import tempfile
from pathlib import Path

from tuner.kernels.core.limits import format_size
from tuner.kernels.core.target import Target

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ROOM_BYTES = 16 << 20  # a failed build has removed its files, so its disk is seldom full to the last byte


def full_folder(target: Target | None = None) -> str | None:
    """Returns a sentence on the folder that leaves the target's compiler no room, if one does."""
    folders = {"TMPDIR": ("The temporary folder", Path(temporary_folder()))}
    pocl = "portable" in target.platform.lower() if target else "POCL_CACHE_DIR" in os.environ
    if pocl:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
        folders["POCL_CACHE_DIR"] = "PoCL's cache", Path(os.environ.get("POCL_CACHE_DIR") or caches / "pocl")
    for variable, (what, folder) in folders.items():
        if not _has_room(folder):
            return (
                f"{what} {folder} is full, or has under {format_size(_ROOM_BYTES)} left. "
                f"Free some space, or set {variable} to another folder."
            )
    return None


def temporary_folder() -> str:
    try:
        return tempfile.gettempdir()
    except FileNotFoundError:  # no folder took even a few bytes
        return os.environ.get("TMPDIR") or "/tmp"


def _has_room(folder: Path) -> bool:
    """Tries by writing, since a disk's free bytes show neither a quota nor a lack of inodes."""
    try:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        with tempfile.TemporaryFile(dir=existing) as file:
            file.write(os.urandom(_ROOM_BYTES))  # zeros would be compressed away
    except OSError as error:
        return error.errno not in NO_ROOM
    return True
