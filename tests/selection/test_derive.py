import csv
import json
import math
import random
from dataclasses import replace

import pytest

from tests.db.synthetic import COMMON, GPU, LAYER, add_round, fill, planted_times, random_layer, trial
from tuner import Layer, Table
from tuner.cli.sweep_run import _BARE
from tuner.kernels.choosing.decision import Leaf
from tuner.kernels.core.layer import COLUMNS
from tuner.kernels.core.network import Network, distinct
from tuner.kernels.methods.registry import applies, default_methods
from tuner.selection import fitting
from tuner.selection.derive import refit
from tuner.selection.holdout import make_folds
from tuner.sources import load_networks
from tuner.sweep.settings import DEFAULT_TRIALS
from tuner.table.rule import leaves


def runnable(layer, times=planted_times):
    return {method: time for method, time in times(layer).items() if applies(layer, method)}


def rule_of(tuner, *flags):
    (rule,) = json.loads(tuner("report", "--format", "json", *flags).out)["devices"][0]["rules"]
    return rule | {"scores": {score["name"]: score for score in rule["scores"]}}


def report(tuner, *flags):
    return " ".join(tuner("report", *flags).out.split())


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*COLUMNS, *rows[0][1]])
        writer.writeheader()
        writer.writerows(layer.to_columns() | cells for layer, cells in rows)


def test_a_planted_rule_is_found_and_carries_over_to_new_layers(planted_db):
    table, rng = Table.from_db(planted_db), random.Random(1)
    losses = []
    for layer in (random_layer(rng, height=30) for _ in range(200)):
        choice, times = table.lookup(layer), runnable(layer)
        assert choice.source == "predicted"
        losses.append(math.log(times[choice.method] / min(times.values())))
    assert math.exp(sum(losses) / len(losses)) < 1.03
    assert sum(bool(leaf.methods) for _, leaf in leaves(table.rule["f32 nhwc"].root)) <= 6
    assert table.lookup(Layer(2000, 2000, 256, 256, (3, 3))).source == "default"


def test_the_rule_is_fitted_to_slowdown_and_not_to_accuracy(store, tuner):
    """Layers that no feature tells apart: direct wins four in five by 1%, and loses the rest threefold."""
    for number in range(20):
        layer = replace(LAYER, bias=bool(number % 2), padding=(number // 2, 9 - number // 2, 1, 1))
        add_round(store, layer, {"direct": 9.9 if number % 5 else 30.0, "gemm": 10.0})
    assert "always gemm, direct 20 +0.8%" in " ".join(tuner("report", "--detail").out.split())


def test_held_out_scores_do_not_reward_learning_noise(store, tuner):
    rng = random.Random(0)
    fill(store, 60, lambda _: dict(zip(("direct", "gemm"), rng.sample((10.0, 20.0), 2), strict=True)))
    refit(store, GPU)
    tree = Table.from_db("tuner.db").rule["f32 nhwc"]
    fitted = math.prod(leaf.slowdown ** (leaf.layers / 60) for _, leaf in leaves(tree.root))
    assert fitted < 1.2 < 1.3 < tree.slowdown
    assert rule_of(tuner)["scores"]["derived rule"]["slowdown"] == pytest.approx(tree.slowdown, abs=1e-4)


def test_a_fold_never_sees_its_network_or_a_twin_of_its_layers():
    layers = [replace(LAYER, height=8 + n, name=f"net{n % 4}/conv{n}") for n in range(16)]
    layers.append(replace(layers[0], bias=True, name="net1/twin"))
    folds = make_folds(layers, [Network("survey", tuple(layers)), Network("net2 (f32)", (layers[3],))])
    assert folds.held_out == "networks"
    assert [set(test.nonzero()[0]) for _, test in folds.splits] == [
        {1, 5, 9, 13, 16},
        {2, 6, 10, 14, 3},  # 3 is in net2 and net3
        {0, 4, 8, 12},
        {7, 11, 15},
    ]
    assert [set((~train & ~test).nonzero()[0]) for train, test in folds.splits] == [{0}, set(), {16}, {3}]
    assert make_folds(layers, [Network("one", tuple(layers))]) is None


def test_acl_gets_the_better_of_gemm_and_implicit_gemm_and_no_score_where_it_cannot_run(store, tuner):
    for number in range(20):
        layer = replace(LAYER, height=8 + number, stride=1 + number % 2)  # ACL: winograd, or gemm if strided
        add_round(store, layer, {"direct": 10.0, "gemm": 90.0, "implicit-gemm": 40.0})
    scores = rule_of(tuner)["scores"]
    assert [scores["acl-2021"][key] for key in ("slowdown", "worst", "cannot_run")] == pytest.approx(
        [4, 4, 10]
    )
    assert scores["always gemm"]["slowdown"] == pytest.approx(9)
    assert "it is not ACL's speed" in " ".join(tuner("report", "--detail").out.split())


def test_acl_is_not_blamed_for_depthwise_layers_which_never_meet_its_rule(store, tuner):
    for number in range(20):
        layer = replace(LAYER, height=8 + number, groups=LAYER.in_channels)
        add_round(store, layer, {"direct": 10.0, "gemm": 900.0, "implicit-gemm": 400.0})
    assert rule_of(tuner)["scores"]["acl-24.11"]["slowdown"] == pytest.approx(1)


def test_a_score_does_not_hide_the_picks_that_cannot_run(store, tuner, tmp_path):
    for number in range(20):
        layer = replace(LAYER, height=8 + number, stride=1 + (number > 0))
        add_round(store, layer, {"direct": 10.0, "winograd": 30.0})
    (tmp_path / "mine.py").write_text("def select_method(layer): return 'fft'")
    scores = rule_of(tuner, "--rule", "mine.py")["scores"]
    figures = {name: [one["slowdown"], one["cannot_run"]] for name, one in scores.items()}
    assert (figures["always winograd"], figures["mine.py"]) == (pytest.approx([3, 19]), [None, 20])
    assert "always winograd 3.00x on only 1 layer 3.00x 19" in report(tuner, "--detail")
    text = report(tuner, "--rule", "mine.py")
    assert "mine.py has no pick that can run" in text
    assert "picks that cannot run)" in text.partition("ACL's rule")[2]


def test_an_uneven_search_is_scored_with_a_warning_but_an_untried_method_is_not(store, tuner):
    for layer in fill(store, 24)[:5]:
        for _ in range(4):
            store.add_trial(GPU, trial("gemm", layer=layer))
    add_round(store, replace(LAYER, height=99), {"gemm": 1.0})
    rule = rule_of(tuner)
    assert (rule["layers"], rule["scored"], rule["unevenly_searched"]) == (24, 24, 5)
    assert "Uneven search: on 5 layers" in report(tuner)


@pytest.mark.parametrize(
    ("count", "sentence"),
    [
        (11, "There is no rule yet. Fitting one takes 12 layers on which every method was tried"),
        (19, "Lookups use this rule, but it is untested: a test takes 20 layers, and this device has 19."),
    ],
)
def test_too_few_layers_to_fit_and_too_few_to_test_read_differently(store, tuner, count, sentence):
    fill(store, count)
    for flags in ([], ["--detail"]):
        assert sentence in report(tuner, *flags)
        assert "tuner sweep survey" in report(tuner, *flags)


def test_a_gpus_bare_sweep_gives_a_scored_rule_even_if_the_time_ran_out(store, tuner):
    """A time budget spends its trials on the likely winner, and leaves the other methods with one each."""
    networks = load_networks(_BARE[True][0])
    layers = distinct(layer for network in networks for layer in network.layers)
    for network in networks:
        store.add_network(network)
    for layer in layers:
        add_round(store, layer, planted_times(layer))
        for _ in range(3):
            store.add_trial(GPU, trial("implicit-gemm", layer=layer))
    rule = rule_of(tuner)
    assert rule["scored"] == rule["unevenly_searched"] == len(layers)
    assert (rule["held_out"], rule["used"]) == ("networks", True)
    assert "Mean slowdown against the best method" in report(tuner)
    trials = DEFAULT_TRIALS * sum(len(runnable(layer)) for layer in layers)
    assert trials / 20 < 60 * _BARE[True][1] / 2  # at 20 a second, they take under half the time
    shapes = (shape for one in layers for shape in (one.input_shape, one.weight_shape, one.output_shape))
    assert 4 * max(map(math.prod, shapes)) < 16 << 20


def test_lookups_do_not_use_a_rule_that_loses_to_the_default(store, tuner, monkeypatch):
    def times(layer):
        return dict.fromkeys(planted_times(layer), 20.0) | {default_methods(layer, GPU)[0]: 10.0}

    monkeypatch.setattr(fitting, "fit_tree", lambda samples: Leaf(("gemm",), len(samples.layers), 2.0))
    fill(store, 24, times)
    refit(store, GPU)
    tuner("export", "-o", "table.json")
    rng = random.Random(1)
    for table in (Table.from_db("tuner.db"), Table.load("table.json")):
        for layer in (random_layer(rng, height=30) for _ in range(20)):
            choice = table.lookup(layer)
            assert (choice.method, choice.expected_slowdown) == (default_methods(layer, GPU)[0], 1.0)
    rule = rule_of(tuner)
    assert (rule["used"], rule["tree"]["slowdown"]) == (False, 2.0)
    for flags in ([], ["--detail"]):
        assert "worse than the default method, so lookups and exports use the default" in report(
            tuner, *flags
        )


def test_the_stated_range_is_the_measured_one(store, tuner):
    for height in range(10, 22):
        add_round(store, Layer(height, 10, 100, 100, 1), {"direct": 1.0})
    assert rule_of(tuner)["measured_macs"] == [1_000_000, 2_100_000]
    for flags in ([], ["--detail"]):
        stated = "from 1 million multiply-adds up to 2.1 million; for other sizes the rule is a guess"
        assert stated in report(tuner, *flags)
    assert "No layer in groups was measured" in report(tuner)


def test_unchanged_results_are_not_fitted_again(store, tuner, monkeypatch):
    layers, fits, fit_tree = fill(store, 24), [], fitting.fit_tree
    refit(store, GPU)
    monkeypatch.setattr(fitting, "fit_tree", lambda samples: fits.append(1) or fit_tree(samples))
    refit(store, GPU)
    tuner("report")
    assert not fits
    add_round(store, layers[0], planted_times(layers[0]) | {"fft": 1.0})
    tuner("report")
    assert fits


def test_another_default_rule_is_a_reason_to_fit_again(store, monkeypatch):
    fill(store, 12)
    refit(store, GPU)
    before = store.rule(GPU, False)["f32 nhwc"]["digest"]
    monkeypatch.setattr("tuner.selection.derive.default_tree", lambda *_: Leaf(("fft",)))
    refit(store, GPU)
    assert store.rule(GPU, False)["f32 nhwc"]["digest"] != before


def test_a_users_rule_is_scored_from_python_or_csv(planted_db, tuner, tmp_path):
    (tmp_path / "mine.py").write_text("def choose(layer):\n    return 'DIRECT'\n")
    table = Table.from_db(planted_db)
    write_csv(tmp_path / "best.csv", [(one, {"method": table.lookup(one).method}) for one in table.measured])
    scores = rule_of(tuner, "--db", planted_db, "--rule", "mine.py", "--rule", "best.csv")["scores"]
    assert scores["mine.py"]["slowdown"] == scores["always direct"]["slowdown"] > 1.5
    assert scores["best.csv"]["worst"] == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def select_method(layer): return 'winogard'", "unknown method 'winogard'"),
        ("def select_method(layer): return layer.size", "fails on"),
        ("def a(layer): pass\ndef b(layer): pass", "must define select_method"),
        ("def (", "does not run: SyntaxError"),
    ],
)
def test_a_broken_rule_gets_one_line(planted_db, tuner, tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    (line,) = tuner("report", "--db", planted_db, "--rule", "mine.py", code=2).err.splitlines()
    assert message in line


def test_imported_times_stay_apart_and_get_a_rule_of_their_own(store, tuner, tmp_path):
    add_round(store, COMMON, {"direct": 50.0})
    rng = random.Random(0)
    timings = [
        (layer, {"device": GPU.name, "method": method, "time_us": time})
        for layer in (COMMON, *(random_layer(rng) for _ in range(30)))
        for method, time in (("My_Kernel", 1 if layer.kernel == (3, 3) else 9), ("GEMM", 3))
    ]
    write_csv(tmp_path / "theirs.csv", timings)
    tuner("import", "theirs.csv")
    once = tuner("report", "--format", "csv").out
    tuner("import", "theirs.csv")
    assert tuner("report", "--format", "csv").out == once
    checked = {(row["device"], row["checked"]) for row in csv.DictReader(once.splitlines())}
    assert checked == {(GPU.name, "1"), (f"{GPU.name} (imported)", "0")}
    assert "unchecked" in tuner("report", "--device", "imported").out

    ours, theirs = (Table.from_db("tuner.db", name) for name in (GPU.name, "imported"))
    assert (ours.lookup(COMMON).method, theirs.lookup(COMMON).method) == ("direct", "my-kernel")
    assert (ours.lookup(COMMON).checked, theirs.lookup(COMMON).checked) == (True, False)
    assert [theirs.lookup(Layer(30, 30, 48, 48, size)).method for size in (3, 1)] == ["my-kernel", "gemm"]


@pytest.mark.parametrize(
    "bad", [{"time_us": "nan"}, {"time_us": "-1"}, {"time_us": "2 ms"}, {"device": ""}, {"method": "a*/b"}]
)
def test_an_import_with_a_bad_row_stores_nothing(tuner, tmp_path, bad):
    good = {"device": "board", "method": "gemm", "time_us": "5"}
    write_csv(tmp_path / "theirs.csv", [(LAYER, good), (COMMON, good | bad)])
    assert "theirs.csv, line 3: " in tuner("import", "theirs.csv", code=2).err
    assert not (tmp_path / "tuner.db").exists()


def test_a_threshold_is_a_short_number_that_still_separates():
    assert [fitting.round_between(*pair) for pair in ((1, 2), (8, 16), (3136, 12544))] == [1, 10, 6000]
    rng = random.Random(0)
    for low in (rng.randrange(1, 10 ** rng.randrange(1, 12)) for _ in range(500)):
        high = low + rng.choice((1, 2, low))
        assert low <= fitting.round_between(low, high) < high


def test_a_rule_keeps_an_imported_method_to_the_layers_it_has_times_for(tuner, tmp_path):
    rng = random.Random(0)
    timings = [
        (layer, {"device": "board", "method": method, "time_us": time})
        for layer in (random_layer(rng) for _ in range(40))
        for method, time in (("pointwise", 1), ("gemm", 3))
        if method == "gemm" or layer.kernel == (1, 1)
    ]
    write_csv(tmp_path / "theirs.csv", timings)
    tuner("import", "theirs.csv")
    table = Table.from_db("tuner.db")
    assert [table.lookup(Layer(30, 30, 48, 48, size)).method for size in (1, 3)] == ["pointwise", "gemm"]


def test_a_method_that_only_another_device_has_does_not_stop_the_fitting(store, tuner, tmp_path):
    fill(store, 12)
    write_csv(tmp_path / "theirs.csv", [(LAYER, {"device": "board", "method": "mine", "time_us": 5})])
    tuner("import", "theirs.csv")
    assert "Lookups use this rule" in report(tuner, "--method", "gemm", "--method", "mine")
