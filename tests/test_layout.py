"""The sizes of files and folders that docs/architecture.md promises."""

from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = [
    path
    for top in ("tuner", "kernels", "db", "reports")
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".py", ".cl", ".c", ".h", ".cpp", ".js", ".css", ".jinja")
]


def test_no_folder_holds_more_than_sixteen_source_files():
    counts = Counter(path.parent for path in SOURCES)
    assert len(counts) > 30
    assert [folder for folder, count in counts.items() if count > 16] == []


def test_no_source_file_has_more_than_five_hundred_lines():
    assert [path for path in SOURCES if path.read_text().count("\n") > 500] == []
