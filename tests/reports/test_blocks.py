import random

from rich.cells import cell_len

from tuner.reports.text.blocks import Grid, Heading, as_text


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
