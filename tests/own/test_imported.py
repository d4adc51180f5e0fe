"""Imported methods are chosen only where they are known to run, and exports add nothing to them."""

import csv
import json
import random
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.reports.test_exports import PROBE, any_layer, ask_header, build, export_code
from tuner import InputError, Layer, NotApplicable, Table
from tuner.kernels.choosing.conditions import OwnMethod

HEADER = "device,method,time_us,height,width,in_channels,out_channels,kernel,stride,params,network,applies"
ORDER = PROBE.replace(
    'printf("%s|%s\\n",',
    "tuner_method all[TUNER_METHOD_COUNT];\n"
    "for (int i = 0, n = select_methods(target, &l, all); i < n; i++)\n"
    '    printf("%s ", tuner_method_name(all[i]));\n'
    'printf("|%s|%s\\n",',
)


def timings(path, count):
    """`fast3` ran only on 3x3 with stride 1. Their `gemm` declares any window, and their `fft` nothing."""
    rows = []
    for number in range(count):
        size, kernel = 8 + 3 * number, (3, 1)[number % 3 == 2]
        shape, network = [size, size, 16 + 8 * (number % 5), 32, kernel, 1], f"net{number % 4}"
        rows.append(
            ["board", "gemm", 3 * size, *shape, 'm0=4; "x" */', network, "groups = 1, in_channels%4=0"]
        )
        if kernel == 3:
            rows.append(["board", "fast3", size, *shape, "tile=4 vec=f8", network])
            rows.append(["board", "fft", 2 * size, *shape])
    with path.open("w") as file:
        csv.writer(file).writerows([HEADER.split(","), *rows])


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 30])
def test_the_table_the_module_and_the_header_offer_only_what_is_known_to_run(tuner, tmp_path, count):
    timings(tmp_path / "theirs.csv", count)
    tuner("import", "theirs.csv")
    tuner("merge", "tuner.db", "--db", "merged.db")
    module = export_code(tuner, "--db", "merged.db")
    tuner("export", "-o", "table.json")
    build(ORDER)
    table, rng, like = Table.load("table.json"), random.Random(1), Layer(50, 50, 20, 20, 3)
    expected = {
        like: "fast3 fft gemm",
        replace(like, in_channels=21): "fast3 fft",
        replace(like, kernel=5): "gemm",
        replace(like, stride=2): "gemm",
        replace(like, groups=2): "",
        replace(like, dtype="f16"): "",
        replace(like, layout="nchw"): "",
        Layer(8, 8, 16, 32, 3): "fast3 fft gemm",
    }
    layers = [*expected, *(any_layer(rng) for _ in range(300))]
    orders = [answer[0].split() for answer in ask_header(layers)]
    assert list(map(" ".join, orders[: len(expected)])) == list(expected.values())
    assert [module["select_methods"](None, layer) for layer in layers] == orders
    for layer, order in zip(layers, orders, strict=True):
        if not order:
            with pytest.raises(NotApplicable, match="none was declared for"):
                table.lookup(layer)
        elif layer not in table.measured:
            choice = table.lookup(layer)
            assert (choice.method, choice.params, choice.source) == (order[0], {}, "predicted")

    square, pointwise = Layer(8, 8, 16, 32, 3), Layer(14, 14, 32, 32, 1)
    assert [answer[2] for answer in ask_header([square, pointwise])] == ["tile=4 vec=f8", 'm0=4; "x" */']
    assert table.lookup(square).params == module["lookup"](None, square).params == {"tile": 4, "vec": "f8"}
    assert [one.params for one in module["lookup_all"](None, square)][1:] == [{}, {"text": 'm0=4; "x" */'}]
    assert module["networks"](None, pointwise) == list(table.networks[pointwise]) == ["net2"]
    assert '"net2"' in Path("table.h").read_text()
    assert table.to_json() == Path("table.json").read_text()
    assert "tile=4 vec=f8" in tuner("report", "--format=csv").out
    assert "fast3 may be chosen only where" in " ".join(tuner("report", "--detail").out.split())
    subprocess.run(["c++", "-Wall", "-Werror", "-fsyntax-only", "-x", "c++", "table.h"], check=True)


def test_an_imported_table_of_the_first_release_keeps_to_where_its_methods_ran(tuner, tmp_path):
    timings(tmp_path / "theirs.csv", 3)
    tuner("import", "theirs.csv")
    data = json.loads(tuner("export").out)
    del data["own_methods"]
    Path("old.json").write_text(json.dumps(data))
    table = Table.load("old.json")
    assert table.lookup(Layer(50, 50, 20, 20, 3)).method == "fast3"
    with pytest.raises(NotApplicable):
        table.lookup(Layer(50, 50, 20, 20, 5))


@pytest.mark.parametrize(
    ("text", "taken"),
    [
        ("any", "abcd"),
        ("Kernel=3x3|1x7", "abd"),
        ("kernel<=3 and stride=1", "a"),
        ("in_channels % 4 == 0; height>=20", "c"),
        ("activation=none|relu dtype=f32 pad=0", "abc"),
        ("group_in_channels=1", "d"),
    ],
)
def test_conditions(text, taken):
    layers = {
        "a": Layer(10, 10, 4, 4, 3),
        "b": Layer(30, 30, 3, 4, (1, 7), activation="relu"),
        "c": Layer(20, 20, 8, 4, 5),
        "d": Layer(10, 10, 4, 4, 3, stride=2, groups=4, padding=1),
    }
    assert "".join(name for name, layer in layers.items() if OwnMethod("", (text,)).takes(layer)) == taken


@pytest.mark.parametrize("text", ["3x3", "kernal=3", "kernel=3x3x3", "dtype<=f16", "height=)", "height%0=0"])
def test_a_condition_that_cannot_be_read_is_refused(text):
    with pytest.raises(InputError):
        OwnMethod("", (text,)).takes(Layer(5, 5, 1, 1, 1))


def test_a_row_that_breaks_its_own_conditions_stops_the_import(tuner, tmp_path):
    (tmp_path / "a.csv").write_text(f"{HEADER}\nboard,mine,5,8,8,4,4,5,1,,,kernel=3\n")
    assert "line 2: this row's own layer" in tuner("import", "a.csv", code=2).err
    assert not (tmp_path / "tuner.db").exists()


def test_a_name_in_another_letter_case_is_the_same_device_or_network(tuner, tmp_path):
    rows = ["Board,mine,5,8,8,4,4,3,1,,ResNet", "BOARD,mine,6,9,9,4,4,3,1,,resnet"]
    (tmp_path / "a.csv").write_text("\n".join([HEADER, *rows]))
    tuner("import", "a.csv")
    tuner("export", "-o", "table.json")
    table = Table.load("table.json")
    assert (table.target.name, [*map(list, table.networks.values())]) == ("Board", [["ResNet"]] * 2)
