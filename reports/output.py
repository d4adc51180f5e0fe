"""Writes a report or an export so that a failure leaves the old file as it was."""

import json
import math
import re
import shutil
import tempfile
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.db.backend.database import is_database
from tuner.errors import InputError
from tuner.escape import spreadsheet_text
from tuner.kernels.core.space import format_params

if TYPE_CHECKING:
    import pandas as pd


def json_text(document: Any) -> str:
    """JSON has no infinity or NaN, so the figures of a wrong kernel become null."""

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [finite(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(document), indent=1) + "\n"


def csv_text(frame: "pd.DataFrame") -> str:
    """Flags are 1 or 0, and no text can be taken for a formula."""
    import pandas as pd

    def cell(value: Any) -> str:
        if isinstance(value, dict):
            value = format_params(value)
        if isinstance(value, str):
            return spreadsheet_text(value)
        if isinstance(value, float) and not math.isnan(value):
            return f"{value:.0f}" if value.is_integer() else f"{value:.6g}"
        return "" if pd.isna(value) else value.isoformat() if isinstance(value, datetime) else str(int(value))

    return frame.astype(object).map(cell).to_csv(index=False, lineterminator="\n")


def slug(text: str) -> str:
    """Makes text fit for a file's name."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def check_output(path: Path | None) -> None:
    """Raises InputError if `deliver` would refuse it."""
    if path is None or _is_stream(path):
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write")
    if is_database(path):
        raise InputError(f"{path} is a database, which -o would overwrite; --db names the one to read")
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent} to write {path.name} in")


def deliver(text: str | bytes, path: Path | None) -> None:
    """Writes to the file, or to standard output if there is none."""
    check_output(path)
    if path is None:
        print(text, end="")
    elif _is_stream(path):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    else:
        write_files(path.resolve().parent, [(path.resolve().name, text)])


def _is_stream(path: Path) -> bool:
    """Tells whether the path is a pipe or a device, which must not be replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def write_files(folder: Path, files: Iterable[tuple[str, str | bytes]]) -> None:
    """Each (name, text) is written out in full before any takes its place. Other files stay."""
    home = folder if folder.exists() else folder.parent
    if not home.is_dir():
        raise InputError(f"{home} is not a folder")
    try:
        with tempfile.TemporaryDirectory(dir=home, prefix=".tuner-") as drafts:
            for name, text in files:
                Path(drafts, name).write_bytes(text if isinstance(text, bytes) else text.encode())
            folder.mkdir(exist_ok=True)
            for draft in list(Path(drafts).iterdir()):
                if (folder / draft.name).exists():
                    shutil.copymode(folder / draft.name, draft)
                draft.replace(folder / draft.name)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from error
