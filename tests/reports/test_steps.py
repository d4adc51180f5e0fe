"""Every command that reads results, on the database that one real sweep of a small model has made."""

import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import optuna
import pandas as pd
import pytest
from onnx import helper, numpy_helper

from tests import commands
from tests.db.synthetic import LAYER, add_round, outcome
from tests.reports.pages import CUT_OFF, NAME, cells, in_sight, written
from tests.reports.test_html_form import sources_of_agreeing_answers
from tests.runtime.native import quick_cpu
from tuner import Table, read_study, read_trials
from tuner.db.records import Finalist
from tuner.db.store import Store
from tuner.errors import Status
from tuner.kernels.core.limits import Limits, format_size
from tuner.kernels.core.network import Network
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.steps.reduction import Reduction

pytestmark = pytest.mark.slow
MODEL = "net.onnx (whole, f32)"
POOL = f"={NAME}\x1b[2J"
CHECK = ("check", "--cooldown", "0", "--max-slowdown", "1000", "--format", "json")


def write_model(path):
    """Two of its convolutions are equal, and the last two could be a pair."""
    shapes = {"body": (8, 8, 3, 3), "again": (8, 8, 3, 3), "depthwise": (8, 1, 3, 3), "project": (8, 8, 1, 1)}
    nodes = [helper.make_node("MaxPool", ["x"], ["pooled"], POOL, kernel_shape=[2, 2], strides=[2, 2])]
    for name, shape in shapes.items():
        window = {"pads": [shape[2] // 2] * 4, "group": 8 // shape[1]}
        nodes.append(helper.make_node("Conv", [nodes[-1].output[0], f"{name}.w"], [name], name, **window))
        nodes.append(helper.make_node("Relu", [name], [f"{name}.relu"]))
    weights = [numpy_helper.from_array(np.full(one, 0.1, "f4"), f"{name}.w") for name, one in shapes.items()]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 8, 8, 8])
    y = helper.make_tensor_value_info("project.relu", onnx.TensorProto.FLOAT, [1, 8, 4, 4])
    graph = helper.make_graph(nodes, "net", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secret")
    write_model(folder / "net.onnx")
    flags = ["--trials=1", "--time=60s", "--cooldown=0", "--method=direct", "--method=implicit-gemm"]
    device = quick_cpu().target.platform
    done = commands.tuner("sweep", folder / "net.onnx", *flags, "--device", device, cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def db(swept, tmp_path):
    """The `tuner` fixture's commands find it, and the model beside it."""
    shutil.copy(swept / "net.onnx", tmp_path)
    return shutil.copy(swept / "tuner.db", tmp_path / "tuner.db")


@pytest.fixture
def mixed(db):
    """Adds a second model, which has one step of the first and was never timed, and a synthetic layer."""
    with Store(db) as store:
        (target,), (network,) = store.targets(), store.networks()
        store.add_network(Network("other.onnx", (), steps=(replace(step_named(store, "body"), name="twin"),)))
        store.add_network(Network("layers.csv", (replace(LAYER, name="bare"),)))
        add_round(store, LAYER, {"direct": 5.0, "gemm": 7.0}, target)
    return network


def step_named(store, name):
    return next(one for network in store.networks() for one in network.steps if one.name == name)


def slow_down(db, factor):
    """Multiplies the pooling's times and the whole model's."""
    with Store(db) as store:
        (target,), pool = store.targets(), step_named(store, POOL)
        slower = [
            replace(one, outcome=replace(one.outcome, time_us=factor * one.outcome.time_us, spread_us=0.0))
            for one in store.finalists(target, pool)
        ]
        store.set_finalists(target, pool, slower)
        (timing,) = store.model_timings(target, Limits())
        store.set_model_timing(target, replace(timing, after_us=factor * timing.after_us))


def spoil(db):
    """The pooling's finalists become wrong, and the body's become those of older kernels."""
    with Store(db) as store:
        (target,), pool, body = store.targets(), step_named(store, POOL), step_named(store, "body")
        wrong = Outcome(status=Status.WRONG, message="left unwritten")
        store.set_finalists(
            target, pool, [Finalist(one.trial, wrong) for one in store.finalists(target, pool)]
        )
        old = [
            replace(one, trial=replace(one.trial, plan_hash="old", code_hash="old", uuid=f"old {number}"))
            for number, one in enumerate(store.finalists(target, body))
        ]
        store.set_finalists(target, body, old)


def flat(text):
    return " ".join(text.split())


def reported(tuner, *flags):
    (device,) = json.loads(tuner("report", "--format=json", *flags).out)["devices"]
    return device


def test_a_report_opens_with_the_model_and_lists_its_steps(db, tuner):
    device, (timing,) = reported(tuner), Table.from_db(db).models.values()
    (model,) = device["models"]
    assert (model["name"], model["before_us"], model["after_us"]) == (
        MODEL,
        timing.before_us,
        timing.after_us,
    )
    assert device["networks"] == device["rules"] == []

    steps = model["steps"]
    costs = [one["uses"] * one["time_us"] for one in steps]
    assert costs == sorted(costs, reverse=True)
    (body,) = (one for one in steps if one["uses"] == 2)
    assert (body["name"], body["description"]) == ("body | again", "4x4x8->8 k3x3 p1, then max")
    assert {body["method"], body["runner_up"]} == {"direct", "implicit-gemm"}
    apart = [one for one in steps if one["method"] != "pair"]
    assert len(apart) < len(steps)
    assert model["time_us"] == pytest.approx(sum(one["uses"] * one["time_us"] for one in apart))
    assert sum(one["share"] or 0 for one in steps) == pytest.approx(1)

    text = tuner("report").out
    assert flat(text.split("\n\n")[1]).startswith("model before after gain memory")
    assert all(word in flat(text) for word in (f"Steps of {MODEL}", "body (+1)", "runner-up", "A pair does"))
    assert "layer" not in text
    assert "rule" not in text


@pytest.mark.parametrize(
    "flags", ["--detail", "--format=markdown", "--format=csv", "--top=9", "--set=net.onnx"]
)
def test_names_stay_text_and_folders_stay_out(db, tuner, flags):
    text = tuner("report", flags).out
    assert "body" in text
    assert "secret" not in text
    assert "\x1b" not in text
    assert "<img" not in text.replace("\\<", "") or flags != "--format=markdown"
    assert ',"=' not in text


def test_the_csv_has_a_row_for_each_method_of_each_step(db, tuner):
    frame = pd.read_csv(io.StringIO(tuner("report", "--format=csv").out))
    assert set(frame[frame.best == 1].step) == {step.key for step in Table.from_db(db).steps}
    assert list(frame[frame.name == "body | again"].kernel_h) == [3, 3]
    assert frame[frame.method == "reduction"].kernel_h.isna().all()


def test_layers_and_two_models_are_kept_apart_and_filtered(mixed, tuner):
    device = reported(tuner)
    assert [(one["name"], one["time_us"]) for one in device["networks"]] == [("layers.csv", 5.0)]
    assert [(one["name"], bool(one["after_us"])) for one in device["models"]] == [
        (MODEL, True),
        ("other.onnx", False),
    ]
    text = flat(tuner("report").out)
    assert "bare direct 1 5.00 us 100%" in text
    assert "Steps of other.onnx" in text
    assert "A model has no times or memory if" in text

    assert {row["name"] for row in reported(tuner, "--set=other.onnx")["results"]} == {"twin"}
    assert {row["name"] for row in reported(tuner, "--layer=bare")["results"]} == {"bare"}
    assert len({row["step"] for row in reported(tuner, "--top=2")["results"]} - {None}) == 2
    methods = {row["method"] for row in reported(tuner, "--method=direct")["results"]}
    assert methods >= {"direct", "reduction"}
    assert "implicit-gemm" not in methods
    assert "bare" not in tuner("report", "--layer=twin").out
    assert "no layer or step has" in tuner("report", "--layer=nothing", code=2).err
    assert reported(tuner, "--fast-math")["models"][0]["after_us"] is None
    assert "bare: 14x14x32->32" in tuner("trials").out


def test_a_timing_follows_its_model_to_other_types_but_not_to_other_steps(db, tuner):
    with Store(db) as store:
        (network,) = store.networks()
        first, *others = network.steps
        for change, timed in (({"dtype": "f16"}, True), ({"description": "another"}, False)):
            store.add_network(replace(network, steps=(replace(first, key=str(change), **change), *others)))
            assert bool(reported(tuner)["models"][0]["after_us"]) == timed
            assert first.key not in {row["step"] for row in reported(tuner)["results"]}


def test_failed_and_stale_steps_show(db, tuner):
    spoil(db)
    text = flat(tuner("report").out)
    for words in ("step with no winner", "reduction: wrong, left unwritten", "(stale)", "Stale: 1 winner"):
        assert words in text
    assert "Methods with no usable result" in tuner("report", "--detail").out


def test_the_page_of_a_model_has_nothing_about_layers(db, visit):
    spoil(db)
    page = visit(written(db), width=390)
    assert page.locator("nav a").all_text_contents() == ["Models"]
    assert page.locator("section").count() == 1
    assert page.locator(".model h3").all_text_contents() == [MODEL]
    assert cells(page, "cause") == ["wrong, left unwritten"]
    assert "Stale: 1 winner" in page.inner_text("main")
    assert NAME in page.text_content("main")
    assert page.evaluate(CUT_OFF) == []
    page.fill("[name=q]", "again")
    assert cells(page, "uses, count") == ["2"]


def test_the_page_has_models_beside_layers(db, mixed, without_charts, visit):
    page = visit(written(db))
    assert page.locator(".model h3").all_text_contents() == [MODEL, "other.onnx"]
    assert cells(page.locator("#layers"), "time, µs") == ["5.00"]
    page.select_option("[name=network]", "other.onnx")
    assert page.locator(".model h3").all_text_contents() == ["other.onnx"]


def test_a_report_gives_the_memory_that_the_model_takes(db, tuner):
    peak_bytes = json.loads(tuner("run", "net.onnx", "--format=json").out)["peak_bytes"]
    assert reported(tuner)["models"][0]["peak_bytes"] == peak_bytes
    assert format_size(peak_bytes) in tuner("report").out.split("\n\n")[1]


def test_a_phones_first_screen_has_the_models_time_memory_and_steps(db, tuner, visit):
    with Store(db) as store:
        (target,), depthwise = store.targets(), step_named(store, "depthwise")
        first = store.finalists(target, depthwise)[0]
        rivals = [
            Finalist(replace(first.trial, uuid=str(time_us), is_default=time_us > 1), outcome(time_us))
            for time_us in (0.1, 5.0)
        ]
        store.set_finalists(target, depthwise, rivals)
        (timing,) = store.model_timings(target, Limits())
        store.set_model_timing(
            target, replace(timing, before_us=13_400.0, after_us=773.0, peak_bytes=3 << 20)
        )
    page = visit(written(db), width=390)
    for text in ("13.4 ms before", "773 µs after", "3 MB"):
        assert in_sight(page.get_by_text(text))
    assert in_sight(page.locator("p", has_text="gained most").get_by_text("depthwise"))
    costliest = next(one for one in reported(tuner)["models"][0]["steps"] if one["share"])
    assert costliest["name"][:4] in page.locator(".figures p", has_text="costliest").inner_text()


def test_the_form_answers_for_a_steps_convolution_as_the_table_does(db, mixed, without_charts, visit):
    """The table also holds a step that no model has any longer, which the rest of the page leaves out."""
    with Store(db) as store:
        (target,), dropped = store.targets(), step_named(store, "depthwise")
        store.add_network(replace(mixed, steps=tuple(one for one in mixed.steps if one != dropped)))
    report, layers = written(db), [one.layer for one in mixed.steps if one.layer]
    assert dropped.layer in layers
    assert "predicted" in sources_of_agreeing_answers(visit(report), report, target, layers)


def test_check_runs_the_steps_of_a_table_and_finds_a_wrong_one(db, tuner, monkeypatch):
    tuner("export", "-o", "table.json")
    launches = Reduction.launches

    def idle(*args):
        found = launches(*args)
        return found._replace(plan=replace(found.plan, run=()))

    monkeypatch.setattr(Reduction, "launches", idle)
    checked = json.loads(tuner(*CHECK, "table.json", code=1).out)
    assert len(checked["steps"]) == len(Table.load("table.json").steps)
    broken = [(one["before"]["method"], one["verdict"]) for one in checked["steps"] if not one["passed"]]
    assert broken == [("reduction", "wrong")]


def test_an_update_renews_a_stale_step(db, tuner, monkeypatch):
    monkeypatch.setattr("tuner.sweep.check.present_slowdown", lambda *_: 1.0)
    spoil(db)
    checked = json.loads(tuner(*CHECK, "--update").out)
    assert "body | again" in [one["step"]["name"] for one in checked["steps"]]
    assert "step" in checked["notes"][0]
    assert not any(row["stale"] for row in reported(tuner)["results"])


def test_compare_judges_steps_and_gives_each_model(db, tuner):
    tuner("export", "-o", "table.json")
    slow_down(db, 100)
    compared = json.loads(tuner("compare", "table.json", db, "--format=json", code=1).out)
    assert [one["step"]["name"] for one in compared["steps"] if one["verdict"] == "slower"] == [POOL]
    (model,) = compared["models"]
    assert (model["name"], model["after_us"]) == (MODEL, pytest.approx(100 * model["before_us"]))
    assert [one["name"] for one in compared["totals"]] == ["each step once", MODEL]
    assert "model, timed whole" in tuner("compare", "table.json", db, code=1).out


def test_two_drivers_each_have_their_own_time_of_the_model(db, tuner):
    with Store(db) as store:
        (old,), pool = store.targets(), step_named(store, POOL)
        new, (timing,) = replace(old, driver="newer"), store.model_timings(old, Limits())
        again = [replace(one, trial=replace(one.trial, uuid="new")) for one in store.finalists(old, pool)[:1]]
        store.set_finalists(new, pool, again)
        store.set_model_timing(new, replace(timing, after_us=1.0))
    compared = json.loads(tuner("compare", old.driver, "newer", "--format=json", "--max-slowdown=1000").out)
    assert compared["models"] == [{"name": MODEL, "before_us": timing.after_us, "after_us": 1.0}]


def test_the_trials_of_steps_reach_pandas_optuna_and_t4(db, tuner):
    frame = read_trials(db)
    assert set(frame.step) == {step.key for step in Table.from_db(db).steps}
    pool = frame[(frame.name == POOL) & (frame.method == "reduction")]
    assert read_study(db, pool.step.iloc[0], "reduction").best_value == pool.time_us.min()
    assert "body | again: 4x4x8->8 k3x3 p1, then max f32" in flat(tuner("trials", "--method=direct").out)

    searches = len(frame.groupby(["step", "method"]))
    tuner("export", "--format=optuna", "-o", "studies.db")
    assert len(optuna.get_all_study_names("sqlite:///studies.db")) == searches
    tuner("export", "--format=t4", "-o", "t4")
    about = [json.loads(path.read_text())["metadata"] for path in Path("t4").iterdir()]
    assert len({(one["step"]["key"], one["method"]) for one in about}) == searches


def test_source_and_explain_give_the_tuned_steps(db, tuner):
    tuner("source", "net.onnx", "-o", "kernels")
    index = json.loads(Path("kernels/launches.json").read_text())
    assert index["layers"] == []
    assert {one["source"] for one in index["steps"]} == {"measured"}
    assert all(Path("kernels", launch["file"]).exists() for one in index["steps"] for launch in one["run"])
    assert "none of these layers was measured" in tuner("source", commands.TINY).err

    tuner("export", "-o", "table.json")
    explained = tuner("explain", "net.onnx", "--format=json").out
    assert all(one["time_us"] for one in json.loads(explained)["models"][0]["steps"])
    assert tuner("explain", "net.onnx", "--format=json", "--db=table.json").out == explained


def test_a_merge_carries_steps_and_keeps_the_faster_timing(db, tuner):
    shutil.copy(db, "slower.db")
    slow_down("slower.db", 3)
    tuner("merge", db, db, "--db=all.db")
    for command in (["report", "--format=csv"], ["report", "--format=markdown"], ["trials"], ["export"]):
        assert tuner(*command, "--db=all.db").out == tuner(*command).out
    for name, order in (("a.db", (db, "slower.db")), ("b.db", ("slower.db", db))):
        tuner("merge", *order, "--db", name)
        assert Table.from_db(name).models == Table.from_db(db).models
        assert [one["name"] for one in reported(tuner, "--db", name)["models"]] == [MODEL]


def test_exports_of_layers_say_what_to_do_with_steps(db, tuner):
    for format_ in ("c", "python", "bundle"):
        error = tuner("export", "--format", format_, "-o", "out", code=2).err
        assert "--whole" in error
        assert "--as-written" in error
        assert not Path("out").exists()


def test_a_table_holds_the_steps_and_runs_and_bundles_the_model(db, mixed, tuner):
    text = tuner("export").out
    Path("table.json").write_text(text)
    assert "secret" not in text
    assert set(Table.load("table.json").steps) == set(mixed.steps)
    assert [one.name for one in Table.load("table.json").models.values()] == [MODEL]
    assert "leaves out" in tuner("export", "--format=c").err

    for source, folder in ((db, "a"), ("table.json", "b")):
        tuner("export", "net.onnx", "--whole", "--format=bundle", "--db", source, "-o", folder)
    assert Path("a/plans.bin").read_bytes() == Path("b/plans.bin").read_bytes()
    assert "Not tuned" not in tuner("run", "net.onnx", "--db=table.json").out
