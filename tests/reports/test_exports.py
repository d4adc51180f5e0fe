import json
import random
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.db.synthetic import COMMON, GPU, LAYER, add_round, fill, outcome, random_layer, trial
from tuner import InputError, Layer, Table
from tuner.db.records import Finalist
from tuner.errors import Status
from tuner.kernels.core.layer import ACTIVATIONS, DTYPES, LAYOUTS, SHAPE_COLUMNS
from tuner.kernels.core.network import Network
from tuner.kernels.core.space import format_params
from tuner.kernels.methods.registry import default_methods
from tuner.reports.output import write_files

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"
COMPILERS = {"c": ["cc", "-std=c99", "-x", "c"], "c++": ["c++", "-std=c++11", "-x", "c++"]}
# Answers, for each line of numbers on its input, with the method and the measured parameters.
PROBE = r"""
#include <stdio.h>
#include "table.h"
int main(int argc, char **argv) {
    const char *target = argc > 1 ? argv[1] : NULL;
    tuner_layer l;
    int dtype, layout, activation;
    while (scanf("%d" FORMAT "%d%d%d", FIELDS, &dtype, &layout, &l.bias, &activation) == 20) {
        l.dtype = (tuner_dtype)dtype, l.layout = (tuner_layout)layout;
        l.activation = (tuner_activation)activation;
        const tuner_entry *entry = tuner_measured(target, &l);
        printf("%s|%s\n", tuner_method_name(select_method(target, &l)), entry ? entry->params : "");
    }
    return 0;
}
""".replace("FORMAT", '"' + "%d" * 16 + '"').replace(
    "FIELDS", ", ".join(f"&l.{name}" for name in SHAPE_COLUMNS)
)


def build(source, language="c"):
    if not shutil.which(COMPILERS[language][0]):
        pytest.skip(f"no {language} compiler")
    flags = "-Wall", "-Wextra", "-pedantic", "-Werror", "-I.", "-o", "program"
    subprocess.run([*COMPILERS[language], *flags, "-"], input=source, text=True, check=True)


def ask_header(layers, *target):
    def line(layer):
        numbers = [layer.to_columns()[name] for name in SHAPE_COLUMNS]
        numbers += DTYPES.index(layer.dtype), LAYOUTS.index(layer.layout), int(layer.bias)
        return " ".join(map(str, [*numbers, (None, *ACTIVATIONS).index(layer.activation)]))

    printed = subprocess.check_output(["./program", *target], input="\n".join(map(line, layers)), text=True)
    return [tuple(answer.split("|")) for answer in printed.splitlines()]


def export_code(tuner, *flags):
    tuner("export", "--format", "c", "-o", "table.h", *flags)
    tuner("export", "--format", "python", "-o", "table.py", *flags)
    return runpy.run_path("table.py")


def any_layer(rng):
    """Also of types, layouts and shapes that were not measured."""
    size = rng.choice((1, 2, 3, 3, 5, 7, 9))
    layer = random_layer(rng, batch=rng.choice((1, 1, 3)), bias=rng.random() < 0.3)
    if rng.random() < 0.5:
        return layer
    groups = rng.choice((1, 1, 1, 2))
    return replace(
        layer,
        height=rng.randrange(20, 100),
        width=rng.randrange(20, 100),
        in_channels=groups * rng.randrange(1, 90),
        out_channels=groups * rng.randrange(1, 90),
        groups=groups,
        kernel=rng.choice(((size, size), (1, size), (size, 1))),
        padding=[rng.randrange(3) for _ in range(4)],
        dilation=rng.choice((1, 1, 2)),
        dtype=rng.choice(("f32", "f32", *DTYPES)),
        layout=rng.choice(("nhwc", *LAYOUTS)),
        activation=rng.choice((None, *ACTIVATIONS)),
    )


@pytest.mark.parametrize(
    ("language", "flags"), [("c", []), ("c++", ["--method", "gemm", "--method", "winograd"])]
)
def test_the_module_and_the_header_agree_with_the_table(planted_db, tuner, language, flags):
    module = export_code(tuner, "--db", planted_db, *flags)
    tuner("export", "-o", "table.json", "--db", planted_db, *flags)
    build(PROBE, language)
    table, rng = Table.load("table.json"), random.Random(0)
    layers = [*table.measured, *(any_layer(rng) for _ in range(1000))]
    choices = list(map(table.lookup, layers))
    assert {choice.source for choice in choices} == {"measured", "predicted", "default"}
    assert {choice.method for choice in choices} == set(
        flags[1::2] or ("direct", "implicit-gemm", "winograd")
    )
    expected = [(one.method, format_params(one.params) * (one.source == "measured")) for one in choices]
    assert ask_header(layers) == expected
    answers = [module["lookup"](GPU.name, layer) for layer in layers]
    assert [(one.method, format_params(one.params or {})) for one in answers] == expected


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"compute_units": 132},
        {"features": ("mma",)},
        {"features": ("mma", "wgmma")},
        {"set_aside": ("implicit-gemm",)},
    ],
)
def test_exported_code_makes_the_same_guess_as_default_methods(store, tuner, change):
    rng, target = random.Random(1), replace(GPU, **change)
    add_round(store, LAYER, {"direct": 10.0}, target=target)
    lookup = export_code(tuner)["lookup"]
    for layer in (any_layer(rng) for _ in range(500)):
        assert layer == LAYER or lookup(GPU.name, layer).method == default_methods(layer, target)[0], layer


def test_the_default_keeps_direct_from_long_sums_on_few_pixels():
    target = replace(GPU, compute_units=132)
    expected = {
        Layer(8, 8, 1024, 2, 3): "implicit-gemm",
        Layer(224, 224, 3, 768, 16, stride=16): "implicit-gemm",
        Layer(512, 512, 64, 3, 3): "direct",
        Layer(8, 8, 32, 2, 3): "direct",
        Layer(40, 40, 64, 64, 31, groups=64): "direct",
    }
    for layer, method in expected.items():
        assert default_methods(layer, target)[0] == method, layer


def test_the_default_keeps_winograd_from_very_large_dilations():
    layers = (Layer(32, 32, 960, 256, 3, padding=gap, dilation=gap) for gap in (12, 24))
    assert [default_methods(layer, GPU)[0] for layer in layers] == ["winograd", "implicit-gemm"]


def test_with_wgmma_the_default_is_direct_only_for_the_smallest_groups():
    target = replace(GPU, compute_units=132, features=("mma", "wgmma"))
    expected = {
        Layer(512, 512, 64, 3, 9): "implicit-gemm",
        Layer(248, 248, 32, 1, 5, dtype="f16"): "implicit-gemm",
        Layer(14, 14, 256, 256, 3, batch=32): "implicit-gemm",
        Layer(56, 56, 128, 128, 3, groups=32, dtype="f16"): "direct",
        Layer(56, 56, 96, 96, 7, groups=96): "direct",
    }
    for layer, method in expected.items():
        assert default_methods(layer, target)[0] == method, layer


def test_a_target_gets_its_own_rule_or_its_familys_or_that_of_all(store, tuner):
    def favouring(method, others=20.0):
        return lambda _: dict.fromkeys(("direct", "gemm", "implicit-gemm"), others) | {method: 10.0}

    fill(store, 14, favouring("direct"), replace(GPU, name="Mali-G71 r0p0"))
    fill(store, 14, favouring("implicit-gemm", 11.0), replace(GPU, name="Mali-G76"))
    fill(store, 14, favouring("gemm", 90.0), replace(GPU, name="QUALCOMM Adreno(TM) 640"))
    add_round(store, COMMON, {"implicit-gemm": 1.0}, replace(GPU, name="Mali-G52"))
    expected = {
        "Mali-G76": "implicit-gemm",
        "Mali-G52": "direct",  # too few layers of its own
        "Mali-G72 MP3": "direct",
        "mali-bifrost": "direct",
        "Mali-G720": "gemm",
        "Adreno 730": "gemm",
        "anything": "gemm",
    }
    module = export_code(tuner)
    build(PROBE)
    layer = replace(LAYER, width=13)
    assert {target: module["select_method"](target, layer) for target in expected} == expected
    assert {target: ask_header([layer], target)[0][0] for target in expected} == expected
    assert "'Mali-G52', 'Mali-G71 r0p0'" in tuner("export", code=2).err


def test_names_cannot_break_out_of_generated_code(store, tuner):
    name = 'a"\'\\ */ """ ??/\n#error é {{ 1 }} %s \\'
    store.add_network(Network(name, (replace(LAYER, name=name),)))
    add_round(store, LAYER, {"fft": 1.0}, replace(GPU, name=name, driver=name, vendor=name))
    module = export_code(tuner)
    build(PROBE)
    assert module["DEVICES"][name]["driver"] == name
    assert module["select_method"](name, module["Layer"](14, 14, 32, 32, 3, padding=1)) == "fft"
    assert ask_header([LAYER], name)[0][0] == "fft"


@pytest.mark.parametrize("format_", ["json", "python", "c"])
def test_the_same_results_give_the_same_bytes(store, tuner, format_):
    layers = [replace(LAYER, height=8 + number) for number in range(13)]
    with type(store)("other.db", create=True) as other:
        for where, order in ((store, layers), (other, layers[::-1])):
            for layer in order:
                add_round(where, layer, {"direct": layer.height, "gemm": 14.5})
    text = tuner("export", "--format", format_).out
    assert text == tuner("export", "--format", format_, "--db", "other.db").out
    assert GPU.name in text


def test_a_failed_export_leaves_the_old_files(store, tuner, tmp_path):
    old = tmp_path / "table.json"
    old.write_text("old")
    add_round(store, LAYER, {"direct": 1.0})
    assert "no layer has a winner" in tuner("export", "-o", old, "--max-error", "0", code=2).err

    def then_full():
        yield "table.json", "new"
        raise OSError(28, "No space left on device")

    with pytest.raises(InputError, match="No space"):
        write_files(tmp_path, then_full())
    assert old.read_text() == "old"
    assert not list(tmp_path.glob(".tuner*"))


def test_t4_has_a_file_for_each_method_with_every_trial(store, tuner, tmp_path):
    later_wrong = trial("direct", 1.0)
    for status in (Status.OK, Status.BUILD_ERROR, Status.CRASH, Status.TIMEOUT):
        store.add_trial(GPU, trial("direct", result=outcome(2500.0, status)))
    store.set_finalists(GPU, LAYER, [Finalist(later_wrong, outcome(status=Status.WRONG))])
    store.add_trial(GPU, trial("gemm"))
    tuner("export", "--format", "t4", "-o", "t4")
    direct, gemm = (json.loads(path.read_text()) for path in sorted((tmp_path / "t4").iterdir()))
    assert (direct["schema_version"], direct["metadata"]["timeunit"]) == ("1.0.0", "milliseconds")
    assert (gemm["metadata"]["method"], gemm["metadata"]["device"]["driver"]) == ("gemm", GPU.driver)
    assert [one["invalidity"] for one in direct["results"]] == [
        "correct",
        "compile",
        "runtime",
        "timeout",
        "correctness",
    ]
    first = direct["results"][0]
    assert (first["times"]["runtimes"], first["correctness"]) == ([2.5], 1)
    assert first["configuration"] == later_wrong.params


def test_the_examples_run(planted_db, tuner):
    tuner("export", "--db", planted_db, "-o", "table.json")
    printed = subprocess.check_output([sys.executable, EXAMPLES / "lookup.py", "table.json"], text=True)
    assert [line.split(": ")[1] for line in printed.splitlines()[1:]] == [
        "winograd (measured)",
        "implicit-gemm (predicted)",
    ]
    export_code(tuner, "--db", planted_db)
    build((EXAMPLES / "lookup.c").read_text())
    first, second = subprocess.check_output(["./program"], text=True).splitlines()
    assert first.startswith("56x56x64->64: winograd (measured: 6.0 us with ")
    assert second == "60x80x96->24: implicit-gemm (by the rule)"


def test_the_module_needs_no_package_and_refuses_an_impossible_layer(planted_db, tuner):
    module = export_code(tuner, "--db", planted_db)
    code = "import table; print(table.select_method(None, table.Layer(56, 56, 64, 64, 3, padding=1)))"
    assert subprocess.check_output([sys.executable, "-S", "-c", code], text=True) == "winograd\n"
    with pytest.raises(ValueError, match="not a possible layer"):
        module["lookup"](None, module["Layer"](2, 2, 8, 8, 5))
    assert module["lookup"](None, Layer(9, 9, 8, 8, 3, dtype="f16")).source == "default"
