import csv
import json
import math
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from tests.db.synthetic import GPU, LAYER, add_launch_bound_round, add_round, finalist, outcome, trial
from tuner.cli.sweep_run import _winners_text as winners_text
from tuner.db.records import Finalist, Trial
from tuner.errors import Status
from tuner.kernels.core.layer import SHAPE_COLUMNS
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.network import Network, Skipped
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.methods.registry import METHOD_NAMES, default_methods
from tuner.kernels.methods.spaces import make_space
from tuner.reports.text.winners import format_winners, stored_results
from tuner.sweep.settings import Settings

BODY = replace(LAYER, name="body", count=3, tiles="2x2 4x4 6x6")
STEM = replace(LAYER, name="stem", stride=2)
TAIL = replace(LAYER, name="tail", dtype="f16")


def tile(name, time_us, **fields):
    params = make_space(BODY, "winograd", GPU).nearest({"tile": name})
    return finalist("winograd", params=params, result=outcome(time_us, **fields))


@pytest.fixture
def swept(store):
    """body: Winograd wins, at 5 us against a default of 20. stem: a tie at 30 us. tail: not reached."""
    store.add_network(Network("net", (STEM, BODY, TAIL), (Skipped("upsample", "transposed", 2),)))
    default = trial(default_methods(BODY, GPU)[0], 99.0, is_default=True)
    tiles = [
        tile("2x2", 5.0, stage_times_us={"input": 1.25, "gemm": 2.5}),
        tile("4x4", 4.0, status=Status.INACCURATE, error=3e-4),
    ]
    store.set_finalists(GPU, BODY, [Finalist(default, outcome(20.0)), *tiles])
    store.add_trial(GPU, trial("fft", result=outcome(1.0, Status.WRONG, error=math.nan, message="all NaN")))
    add_round(store, STEM, {"gemm": 30.0, "direct": 30.005}, is_default=True)
    return store


def words(text):
    return " ".join(text.split())


def rows(text):
    return {(row["name"], row["method"]): row for row in csv.DictReader(text.splitlines())}


def test_csv_has_a_row_for_each_layer_and_method_with_one_best(swept, tuner):
    text = tuner("report", "--format", "csv").out
    found = rows(text)
    assert text.startswith(",".join(("device", "name", *SHAPE_COLUMNS)))
    assert len(found) == 3 * 5 == text.count("\n") - 1
    assert {key for key, row in found.items() if row["best"] == "1"} == {
        ("body", "winograd"),
        ("stem", "gemm"),
    }
    best = found["body", "winograd"]
    assert [best[key] for key in ("status", "time_us", "error", "trials", "bias")] == [
        "ok",
        "5",
        "1e-07",
        "2",
        "0",
    ]
    assert "tile=2x2" in best["params"]
    statuses = [found[key]["status"] for key in (("body", "fft"), ("stem", "fft"), ("tail", "gemm"))]
    assert statuses == ["wrong", "not-applicable", "unmeasured"]
    assert found["stem", "direct"]["tied"] == "1"


def test_limits_and_filters_pick_again(swept, tuner):
    def best(*flags):
        found = rows(tuner("report", "--format", "csv", *flags).out)
        return {name: float(row["time_us"]) for (name, _), row in found.items() if row["best"] == "1"}

    assert best("--fast-math") == {"body": 4.0, "stem": 30.0}
    assert best("--method", "direct") == {"stem": 30.005}
    assert best("--max-error", "1e-9") == best("--dtype", "f16") == {}
    swept.add_network(Network("part (f32)", (STEM,)))
    assert best("--set", "part") == {"stem": 30.0}
    assert "it has 'net', 'part (f32)'" in tuner("report", "--set", "vgg", code=2).err


def test_text_leads_with_the_summary_and_totals_each_network(swept, tuner):
    text = words(tuner("report", "--detail").out)
    assert "2 of 3 layers with a winner" in text[:120]
    assert "Wins: winograd 1, gemm 1. On 1 layer, another method is tied." in text
    assert "net 5 45.0 us 90.0 us 2.00x 3" in text
    assert "net stem gemm (tied) 1 30.0 us 67% net body winograd 2x2 3 15.0 us 33%" in text
    assert "net tail f16 1 no winner net upsample 2 transposed" in text
    assert "stem 30.0= 30.0* ? - - 1.00x" in text
    assert "body fft wrong, all NaN" in text
    assert "body 4x4 4.00 3.0e-04 (5e-05) inaccurate body 6x6 - - unmeasured" in text
    assert "input 1.25, gemm 2.50" in text
    assert "There is no rule yet" in text
    assert "Unmeasured: 3 layers" in text.partition("Networks")[0]


def test_json_is_valid_even_with_a_wrong_kernels_figures(swept, tuner):
    report = json.loads(tuner("report", "--format", "json").out, parse_constant=pytest.fail)
    (device,) = report["devices"]
    assert (report["version"], device["networks"][0]["time_us"]) == (1, 45.0)
    assert [row["error"] for row in device["results"] if row["status"] == "wrong"] == [None]


def test_stale_results_are_marked(swept, tuner):
    add_round(swept, TAIL, {"direct": 7.0}, replace(GPU, driver="2.0"))
    text = tuner("report", "--detail").out
    assert "driver 2.0" in text
    assert "Stale: 2 winners" in text
    assert "!5.00*" in text
    assert "winograd (stale) tile=2x2" in words(text)
    assert " 7.00*" in text


def test_a_sweep_ends_with_the_gain_over_the_default_from_the_final_round(swept):
    text = words(format_winners(stored_results(swept, GPU, [BODY, TAIL], Limits()), Limits()))
    assert "body winograd 2x2 5.00 20.0 4.00x" in text
    assert "tail f16 unmeasured 1 of 2 layers with a winner" in text
    assert "stem" not in text


def test_a_ratio_of_device_times_comes_with_those_times(store, tuner):
    add_launch_bound_round(store, BODY)
    closing = words(format_winners(stored_results(store, GPU, [BODY], Limits()), Limits()))
    assert "6.56 6.47 1.21x (4.84/4.00)" in closing
    detail = words(tuner("report", "--detail").out)
    assert "6.56* 6.47 1.21x (4.84/4.00)" in detail
    assert all("Brackets hold the device times" in text for text in (closing, detail))


def test_a_noisy_sweep_gives_the_command_for_its_own_database(store):
    finalists = [
        finalist(method, layer=BODY, result=outcome(time_us, spread_us=90.0))
        for method, time_us in (("direct", 100.0), ("gemm", 120.0))
    ]
    store.set_finalists(GPU, BODY, finalists)
    text = winners_text({GPU: stored_results(store, GPU, [BODY], Limits())}, Settings(), "my results.db")
    assert "\ntuner check --update --db 'my results.db'  # " in text


def test_a_layer_that_the_time_did_not_reach_is_not_blamed_on_the_methods_that_refuse_it(store):
    layer, refusal = replace(BODY, stride=(2, 2)), Outcome(status=Status.NOT_APPLICABLE, message="no strides")
    store.add_trial(GPU, Trial(problem=layer, method="fft", params={}, outcome=refusal))
    found = stored_results(store, GPU, [layer], Limits())
    assert "body unmeasured" in words(format_winners(found, Limits()))
    assert "no strides" in format_winners(found, Limits(), ["fft"])


def test_an_empty_database_and_one_of_failures_say_what_to_do(store, tuner):
    assert "tuner sweep" in tuner("report").out
    assert tuner("report", "--format", "csv").out.count("\n") == 1
    assert "no database at none.db" in tuner("report", "--db", "none.db", code=2).err
    store.add_trial(GPU, trial(result=Outcome(status=Status.BUILD_ERROR, message="no such type\nline 2")))
    for error in (3e-3, 7e-4, 9e-4):
        store.add_trial(GPU, trial("gemm", result=outcome(status=Status.INACCURATE, error=error)))
    text = words(tuner("report").out)
    assert "No method has a usable result" in text
    assert "build-error, no such type" in text
    assert "error 7.0e-04 (limit 5e-05)" in text


def test_a_trial_that_never_reached_a_final_round_cannot_win(store, tuner):
    add_round(store, BODY, {"gemm": 9.0})
    store.add_trial(GPU, trial("direct", 1.0))
    found = rows(tuner("report", "--format", "csv").out)
    assert [(row["status"], row["best"]) for row in found.values()] == [("unconfirmed", "0"), ("ok", "1")]


def test_names_stay_text_and_lines_stay_within_100_columns(store, tuner):
    name = "=1+1|<b>[x](y)*z*\x1b[2J\n" + "畳" * 70
    layer = replace(LAYER, name=name)
    store.add_network(Network(name, (layer, STEM)))
    add_round(store, layer, dict.fromkeys(METHOD_NAMES, 1e7), replace(GPU, name=name))
    for flags in ([], ["--detail"], ["--layer", "1+1"]):
        text = tuner("report", *flags).out
        assert "\x1b" not in text
        assert max(map(cell_len, text.splitlines())) <= 100
    cells = [cell for row in csv.reader(tuner("report", "--format", "csv").out.splitlines()) for cell in row]
    assert {cell[:5] for cell in cells if "1+1" in cell} == {"'=1+1"}
    page = MarkdownIt().enable("table").render(tuner("report", "--format", "markdown").out)
    assert "=1+1|&lt;b&gt;[x](y)*z*\\x1b[2J\\n畳" in page
    assert not any(tag in page for tag in ("<b>", "<a ", "<em>"))


def test_output_goes_to_a_file_but_never_over_a_database(swept, tuner, tmp_path):
    assert tuner("report", "-o", "report.txt").out == ""
    assert (tmp_path / "report.txt").read_text() == tuner("report").out
    assert "is a database" in tuner("report", "-o", "tuner.db", code=2).err
    assert "no folder" in tuner("report", "-o", "a/b.txt", code=2).err


def test_an_imported_tile_is_no_part_of_the_methods_name_and_has_no_error(store, tuner, tmp_path):
    header = "device,method,time_us,height,width,in_channels,out_channels,kernel,params"
    (tmp_path / "theirs.csv").write_text(f"{header}\nboard,winograd,5,8,8,4,4,3,tile=2\n")
    tuner("import", "theirs.csv")
    text = words(tuner("report", "--top", "1", "--detail").out)
    assert "f32 nhwc winograd 1 5.00 us" in text
    assert "f32 nhwc - - winograd tile=2" in text
    assert "winograd 2" not in text


def test_a_users_method_that_is_known_to_run_nowhere_is_explained(store, tuner):
    add_round(store, LAYER, {"direct": 5.0})
    failure = Outcome(status=Status.BUILD_ERROR, message="no")
    store.add_trial(GPU, replace(trial(result=failure), method="mine"))
    assert "The rule never picks mine for a layer that was not measured, because it failed" in words(
        tuner("report", "--detail").out
    )
