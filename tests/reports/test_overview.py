"""The default text report, and the flags that reach the rest."""

import csv
import json
import random
import shlex
from dataclasses import replace

import pytest

from tests.db.synthetic import GPU, LAYER, add_round, random_layer, trial
from tuner.errors import Status
from tuner.kernels.choosing.decision import FEATURES, Leaf, Split, features, leaf_at
from tuner.kernels.core.network import Network, Skipped
from tuner.kernels.core.outcome import Outcome
from tuner.reports.text.rule_words import rule_in_words
from tuner.selection.derive import Selection
from tuner.table.rule import Tree, leaves

BODY = replace(LAYER, name="/body/body.0/Conv")
TWIN = replace(LAYER, name="/tail/tail.7/Conv")
STEM = replace(LAYER, name="stem", stride=2)


@pytest.fixture
def swept(store):
    """BODY and TWIN are one layer, which takes 2 x 10 us. STEM takes 15 us."""
    store.add_network(Network("models/net.onnx", (STEM, BODY, TWIN), (Skipped("up", "transposed", 2),)))
    add_round(store, BODY, {"direct": 10.0, "implicit-gemm": 20.0}, is_default=True)
    add_round(store, STEM, {"direct": 30.0, "implicit-gemm": 15.0}, is_default=True)
    return store


def words(text):
    return " ".join(text.split())


def suggested(text):
    lines = text.partition("What to run next")[2].splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tuner ")]


def test_eighty_layers_fit_sixty_lines(planted_db, tuner, tmp_path):
    (tmp_path / "tuner.db").write_bytes(planted_db.read_bytes())
    lines = tuner("report").out.splitlines()
    assert len(lines) <= 60
    assert max(map(len, lines)) <= 100
    assert "Lookups use this rule for layers that were not measured" in words(" ".join(lines))


def test_it_gives_the_totals_the_costliest_layers_and_the_doubts(swept, tuner):
    text = words(tuner("report").out)
    assert "network layers default tuned gain net.onnx 3 55.0 us 35.0 us 1.57x" in text
    assert "body.0/Conv (+1) direct 2 20.0 us 57% 2.00x stem implicit-gemm 1 15.0 us 43% 1.00x" in text
    assert "The totals leave out 2 layers" in text
    assert "Short search: on 2 layers" in text
    assert "form=" not in text


def test_the_suggested_commands_keep_the_database_the_device_and_the_limits(swept, tuner, tmp_path):
    add_round(swept, LAYER, {"direct": 1.0}, replace(GPU, name="Other GPU"))
    tuner("merge", "tuner.db", "--db", "my results.db")
    commands = suggested(tuner("report", "--db", "my results.db", "--device", "other", "--fast-math").out)
    assert [command[0] for command in commands] == ["export", "report", "report", "sweep"]
    for command in commands:
        assert command[-5:] == ["--device", "Other GPU", "--fast-math", "--db", "my results.db"]
        if command[0] != "sweep":
            tuner(*command)
    assert "Other GPU" in (tmp_path / "table.json").read_text()


def test_stale_winners_put_a_check_first_and_a_survey_is_of_the_type_that_lacks_a_rule(store, tuner):
    half = replace(LAYER, dtype="f16")
    add_round(store, half, {"direct": 1.0})
    add_round(store, replace(half, height=9), {"direct": 1.0}, replace(GPU, driver="2.0"))
    first, *_, last = suggested(tuner("report").out)
    assert (first, last) == (["check", "--update"], ["sweep", "survey", "--trials", "8", "--dtype", "f16"])


@pytest.mark.parametrize("text", ["TAIL.7", "/tail/tail.7/Conv", "body.0/Conv (+1)", "bo...Conv", "k3x3 p1"])
def test_layer_finds_any_merged_name_a_label_or_a_shape(swept, tuner, text):
    shown = words(tuner("report", "--layer", text).out)
    assert "body.0/Conv (+1) 10.0* 20.0" in shown
    assert "/body/body.0/Conv /tail/tail.7/Conv" in shown
    assert "stem" not in shown


def test_top_takes_the_costliest_and_leaves_totals_whole(swept, tuner):
    assert "stem" not in tuner("report", "--top", "1").out
    rows = csv.DictReader(tuner("report", "--top", "1", "--format", "csv").out.splitlines())
    assert {row["name"] for row in rows} == {"/body/body.0/Conv | /tail/tail.7/Conv"}
    (device,) = json.loads(tuner("report", "--layer", "stem", "--format", "json").out)["devices"]
    assert {row["name"] for row in device["results"]} == {"stem"}
    assert device["networks"][0]["time_us"] == 35


def test_a_filter_that_cannot_be_met_is_refused(swept, tuner):
    assert "no layer has 'nope'" in tuner("report", "--layer", "nope", code=2).err
    assert "a filter of its own" in tuner("report", "--top", "1", "--format", "html", code=2).err
    assert "--top" in tuner("report", "--top", "0", code=2).err


def test_markdown_is_the_full_report_with_whole_names(swept, tuner):
    text = tuner("report", "--format", "markdown").out
    assert "| network | layers | total | with defaults | gain | left out |" in text
    assert "| /body/body.0/Conv (+1) | 10.0" in text


@pytest.mark.parametrize("feature", FEATURES)
def test_every_feature_has_words(feature):
    tree = Split(feature, 1, Leaf(("direct",)), Split(feature, 1234, Leaf(("gemm",)), Leaf(("fft",))))
    _, grid, _ = rule_in_words(Selection("f32 nhwc", 12, 0, Tree(tree)), GPU)
    one, several, rest = (row[0] for row in grid.rows)
    assert ("at most" in one, "at most 1,234" in several, rest) == (False, True, "any other shape")


def test_the_first_row_whose_upper_limits_hold_is_the_trees_leaf():
    """Which is why the rule in words needs no lower limits."""
    rng = random.Random(0)
    samples = [features(random_layer(rng)) for _ in range(100)]

    def grown(depth):
        name = rng.choice(list(FEATURES))
        limit = rng.choice(samples)[name]
        return Split(name, limit, grown(depth - 1), grown(depth - 1)) if depth else Leaf((str(rng.random()),))

    for tree in (grown(4) for _ in range(10)):
        rows = list(leaves(tree))
        for values in samples:
            fitting = (leaf for ranges, leaf in rows if all(values[f] <= r.most for f, r in ranges.items()))
            assert next(fitting) == leaf_at(tree, values)


def test_the_suggested_commands_keep_the_filters_that_they_take(swept, tuner):
    filters = ["--set", "models/net.onnx", "--dtype", "f32", "--method", "direct"]
    export, top, detail, _ = suggested(tuner("report", *filters).out)
    filters[1] = "net.onnx"  # as the report calls it
    assert (export[-2:], top[-6:], detail[-6:]) == (filters[-2:], filters, filters)
    for command in (export, top, detail):
        tuner(*command)


def test_a_layer_that_the_chosen_method_refuses_is_not_called_unmeasured(swept, tuner):
    refusal = Outcome(status=Status.NOT_APPLICABLE, message="no strides")
    swept.add_trial(GPU, replace(trial(layer=STEM, result=refusal), method="winograd", params={}))
    assert "stem winograd: not-applicable, no strides" in words(tuner("report", "--method", "winograd").out)


def test_check_and_compare_shorten_names_as_the_report_does(swept, tuner):
    assert " body.0/Conv (+1) direct" in words(tuner("compare", "tuner.db", "tuner.db").out)
