import random
from types import SimpleNamespace

import pytest
from rich.cells import cell_len

from tuner.reports.text.blocks import Commands, Grid, Heading, as_text, terminal_width


def test_a_grid_is_plain_aligned_text_whatever_the_terminal(monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "COLUMNS": "20", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    grid = Grid(("layer", "us", ""), "<><", [("[red]a[/] :smile:", "1.50", ""), ("\x1b[1m", "120", "tie")])
    assert as_text([Heading("[b]Times"), grid]).splitlines() == [
        "[b]Times",
        "--------",
        "",
        "layer                us",
        "[red]a[/] :smile:  1.50",
        "\\x1b[1m             120  tie",
    ]


def test_a_crowded_grid_loses_nothing_and_keeps_to_100_columns():
    rng = random.Random(0)
    for columns in [*range(1, 15)] * 3:
        cells = ["".join(rng.choices("ab-畳 ", k=rng.choice((0, 4, 30, 250)))) for _ in range(3 * columns)]
        titles, *rows = (cells[start::3] for start in range(3))
        lines = as_text([Grid(titles, "".join(rng.choices("<>", k=columns)), rows)]).splitlines()
        assert sorted("".join(lines).replace(" ", "")) == sorted("".join(cells).replace(" ", ""))
        assert all(cell_len(line) <= 100 and not line.endswith(" ") for line in lines)


def test_a_last_space_keeps_numbers_in_line_with_marked_ones():
    assert (
        as_text([Grid(("us ",), ">", [("5.00*",), ("30.0 ",), ("\ue000",)])])
        == "   us\n 5.00*\n 30.0\n\\ue000\n"
    )


def test_a_long_name_gives_way_before_a_title_or_a_figure_is_broken():
    titles = ("layer", "direct", "gemm", "implicit-gemm", "winograd", "fft", "margin", "GFLOP/s", "time")
    lines = as_text(
        [Grid(titles, "<" + ">" * 8, [("name " * 20, *["1234567*"] * 7, "15.5 ms")])]
    ).splitlines()
    assert lines[0].split() == list(titles)
    assert lines[1].endswith("1234567*  15.5 ms")
    lines = as_text([Grid(titles, "<" + ">" * 8, [("x" * 90, *["1234567*"] * 8)])]).splitlines()
    assert lines[0].split() == list(titles)


def test_a_command_is_never_wrapped():
    command = "tuner report --db " + "long/" * 30
    assert as_text([Commands([(command, "why")])]).splitlines() == ["# why", command]
    assert as_text([Commands([("a", "why"), ("a b", "how")])]).splitlines() == ["a    # why", "a b  # how"]


@pytest.mark.parametrize(("terminal", "columns", "width"), [(1, 80, 80), (1, 200, 100), (0, 80, 100)])
def test_only_a_narrow_terminal_narrows_the_text(monkeypatch, terminal, columns, width):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr("sys.stdout", SimpleNamespace(isatty=lambda: terminal))
    assert terminal_width() == width
