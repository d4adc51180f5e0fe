import subprocess
import sys

import pytest

from tuner import InputError, Layer, Table
from tuner.sources.text.layer_csv import read_measurements

HEADER = ["device", "method", "time_us", "height", "width", "in_channels", "out_channels", "kernel"]


@pytest.fixture
def timings(save):
    def timings(delimiter, cells):
        rows = [["board", f"m{at}", f'"{cell}"', "9", "9", "4", "6", "3"] for at, cell in enumerate(cells)]
        return save("\n".join(map(delimiter.join, [HEADER, *rows])), "times.csv")

    return timings


def times(path):
    return [float(row.extra["time_us"]) for row in read_measurements(path, HEADER[:3], "time_us")]


@pytest.mark.parametrize(
    ("delimiter", "expected"),
    [
        (",", {"2.375": 2.375, "90": 90}),
        (",", {"2,375.5": 2375.5, "2,375": 2375, "2.375": 2.375}),
        (",", {"2.375": 2375, "90,5": 90.5}),
        (";", {"2.375": 2375, "2,375": 2.375, "90,25": 90.25}),
        (";", {"2.375": 2.375, "0.125": 0.125}),
        (";", {"2.375": 2375, "1.200.000": 1200000}),
        ("\t", {"2,375": 2.375, "4100,125": 4100.125}),
        (";", {"2.375,5": 2375.5, "2\u202f375,5": 2375.5, "2,375E+03": 2375, ",5": 0.5}),
        (";", {"2'375.5": 2375.5, "1,20,000": 120000, "2 375": 2375, "25e-1": 2.5}),
        (";", {"90,5": 90.5, "70.5": 70.5}),
    ],
)
def test_times_are_read_in_the_notation_of_their_file(timings, delimiter, expected):
    assert times(timings(delimiter, expected)) == list(expected.values())


@pytest.mark.parametrize(
    ("delimiter", "cells"),
    [
        (";", ["90", "2.375"]),
        (";", ["90", "2,375"]),
        ("\t", ["90", "2.375"]),
        (",", ["90", "2,375"]),
        (",", ["90,5", "2.375", "70.5"]),
    ],
)
def test_time_with_two_readings_is_refused(timings, delimiter, cells):
    with pytest.raises(InputError, match=r"times.csv: line 3: time_us .* could be 2\.375 or 2375"):
        times(timings(delimiter, cells))


def test_thousands_do_not_win_an_import(timings, tmp_path):
    path, db = timings(";", ["2.375", "90,5"]), tmp_path / "times.db"
    subprocess.run([sys.executable, "-m", "tuner", "import", path, "--db", db], check=True)
    assert Table.from_db(db).lookup(Layer(9, 9, 4, 6, 3)).method == "m1"
