"""How long the HTML report of many layers takes to write, and how large it is.

    python -m benchmarks.html_report [--layers 1000] [--trials 100000]

The stored times are synthetic. No rule is stored, so the time includes fitting one. Exits 1 past 10 s or
10 MB.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.large_database import fill_in_child, measure

LIMIT_S, LIMIT_BYTES = 10, 10_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=1000)
    parser.add_argument("--trials", type=int, default=100_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        db, page = Path(folder, "large.db"), Path(folder, "report.html")
        fill_in_child(db, args.layers, args.trials)
        seconds = measure(
            "report --format html", "-m", "tuner", "report", "--db", db, "--format", "html", "-o", page
        )
        size_bytes = page.stat().st_size
    print(f"{args.layers:,} layers and {args.trials:,} trials make a page of {size_bytes / 1e6:.2f} MB")
    sys.exit(seconds >= LIMIT_S or size_bytes >= LIMIT_BYTES)


if __name__ == "__main__":
    main()
