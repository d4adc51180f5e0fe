"""Nothing that a user hands on names a folder of their machine, whatever the database holds."""

import json
import shlex
import sys
from dataclasses import replace

import pytest

from tests.db.synthetic import GPU, LAYER, add_round, finalist, outcome
from tuner import InputError, KernelMethod, Table
from tuner.db.records import Finalist
from tuner.db.store import Store
from tuner.errors import Status
from tuner.kernels.core.network import Network
from tuner.kernels.methods.plans import make_plan
from tuner.reports.analysis.names import network_labels

SECRET = "acme"
METHOD = f'''
import tuner

SOURCE = """
// Generated from /srv/{SECRET}/kernels/mine.in
#line 7 "/srv/{SECRET} (old)/mine.in"
# 9 "{SECRET}/mine.in" 1
/* see ~/{SECRET}/notes.txt */
__kernel void mine(__global float *output, __global float *input, __global float *w, __global float *b) {{}}
"""
METHODS = [tuner.KernelMethod("mine", SOURCE, "mine", launch=lambda layer, p: (1, 1))]
'''
LAYERS = [replace(LAYER, height=8 + number, name=f"conv{number}") for number in range(3)]


@pytest.fixture
def folder(tuner, tmp_path, monkeypatch):
    """Its `all.db` has a path in each place that can hold one. Commands run in a folder beside it."""
    folder = tmp_path / f"Models (old)/{SECRET}"
    folder.mkdir(parents=True)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    (folder / "mine.py").write_text(METHOD)
    (folder / "rule.py").write_text("def select_method(layer):\n    return 'direct'\n")
    tuner("validate", "mb1ic2ih4oc2kh1", "--method", folder / "mine.py")
    failure = outcome(None, Status.BUILD_ERROR, message=f"{folder}/tmp/program.cl:3:1: error: no")
    for name, layer in zip(("a.db", "b.db"), LAYERS, strict=False):
        with Store(folder / name, create=True) as store:
            store.add_network(Network(f"{folder}/detector/net.onnx (whole, f32)", (layer,)))
            store.add_network(Network(f"{folder}/reader/net.onnx", (LAYERS[2],)))
            add_round(store, LAYERS[2], {"direct": 5.0})
            failed = finalist("gemm", layer=layer, result=failure).trial
            timed = [finalist("mine", 4.0, layer=layer), finalist("direct", 5.0, layer=layer)]
            store.set_finalists(GPU, layer, [*timed, Finalist(failed, failure)])
    tuner("merge", folder / "a.db", folder / "b.db", "--db", folder / "all.db")
    return folder


def test_no_output_names_a_folder(tuner, folder, tmp_path):
    mine = ("--method", folder / "mine.py", "--method", "all")
    commands = [
        *(("report", "--format", one) for one in ("text", "csv", "json", "markdown", "html")),
        ("report", "--detail", "--rule", folder / "rule.py"),
        ("report", "--set", folder / "reader/net.onnx"),
        *(("compare", folder / "a.db", f"sqlite:///{folder}/b.db", "--format", f) for f in ("text", "json")),
        *(("export", "--format", one, "-o", one) for one in ("json", "python", "c", "t4", "optuna")),
        ("export", "--format", "bundle", "-o", "bundle", *mine),
        ("source", "mb1ic32ih8iw14oc32kh3kw3ph1pw1", "--method", folder / "mine.py", "-o", "source"),
        ("explain", "mb1ic32ih8iw14oc32kh3kw3ph1pw1", "--format", "json"),
        ("trials", "--format", "csv"),
    ]
    outputs = {str(command): tuner(*command, "--db", folder / "all.db").out.encode() for command in commands}
    outputs |= {str(file): file.read_bytes() for file in (tmp_path / "work").rglob("*") if file.is_file()}
    private = (SECRET.encode(), b"Models (old)", tmp_path.name.encode())
    assert [name for name, text in outputs.items() if any(word in text for word in private)] == []
    everything = b"".join(outputs.values())
    for kept in (b"program.cl:3:1: error", b'"origin": "b.db"', b'#line 7 "mine.in"', b", in b.db"):
        assert kept in everything
    assert Table.load("json").own["mine"].file == "mine.py"


def test_a_rule_is_named_by_its_file(tuner, planted_db, tmp_path):
    (rule := tmp_path / "rule.py").write_text("def select_method(layer):\n    return 'direct'\n")
    report = json.loads(tuner("report", "--db", planted_db, "--rule", rule, "--format", "json").out)
    assert "rule.py" in [score["name"] for score in report["devices"][0]["rules"][0]["scores"]]


def test_shown_and_stored_names_both_choose_a_set(tuner, folder):
    def names(*flags):
        report = json.loads(tuner("report", "--db", folder / "all.db", "--format", "json", *flags).out)
        return [one["name"] for one in report["devices"][0]["networks"]]

    first, merged, reader = names()
    assert (first, reader) == ("detector/net.onnx (whole, f32)", "reader/net.onnx")
    assert merged == f"{first} (from b.db)"
    assert names("--set", merged) == [merged]
    assert names("--set", "detector/net.onnx") == [first, merged]
    assert names("--set", reader) == names("--set", folder / reader) == [reader]


def test_suggested_commands_can_be_pasted_from_a_terminal(tuner, folder, monkeypatch):
    db = str(folder / "all.db")
    assert "tuner report --detail --db .../all.db" in tuner("report", "--db", db).out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert f"tuner report --detail --db {shlex.quote(db)}" in tuner("report", "--db", db).out


def test_two_files_of_one_name_stay_two_networks_in_a_comparison(tuner, tmp_path):
    for name, layers in (("a", LAYERS[:1]), ("b", LAYERS[:2])):
        with Store(tmp_path / f"{name}.db", create=True) as store:
            store.add_network(Network(f"/srv/{name}/net.onnx", tuple(layers)))
            for layer in LAYERS:
                add_round(store, layer, {"direct": 5.0})
    totals = json.loads(tuner("compare", "a.db", "b.db", "--format", "json").out)["totals"]
    assert [(one["name"], one["layers"]) for one in totals[1:]] == [
        ("net.onnx, in A", 1),
        ("net.onnx, in B", 2),
    ]


@pytest.mark.parametrize(
    "labels",
    [
        {"/srv (old)/acme/n (1).onnx (whole, in/put=1x3, f32)": "n (1).onnx (whole, in/put=1x3, f32)"},
        {"/srv/Models (old/acme/net.onnx (f16)": "net.onnx (f16)", "/srv/a (from b)/c/layers": "layers"},
        {"/srv/x/net.onnx (f16)": "x/net.onnx (f16)", "/srv/y/net.onnx": "y/net.onnx"},
        {"/srv/x/net.onnx (f16)": "net.onnx (f16)", "/srv/x/net.onnx": "net.onnx"},
        {"/home/ann/net.onnx (f16)": "net.onnx #1 (f16)", "/home/bob/net.onnx (f16)": "net.onnx #2 (f16)"},
        {"vgg16": "vgg16", "./vgg16": "./vgg16"},
        {"n (from /srv (old)/x/a.db)": "n (from x/a.db)", "n (from /srv/y/a.db)": "n (from y/a.db)"},
        {"n (from /srv/a.db) (from postgresql://h/b)": "n (from a.db) (from postgresql://h/b)"},
        {"imported: /srv/acme/n.onnx": "imported: n.onnx", "n.onnx": "n.onnx"},
        {"imported: google/vit": "imported: google/vit"},
    ],
)
def test_a_networks_label_keeps_all_but_its_folders(labels):
    assert network_labels(labels) == labels


def test_a_kernels_code_is_left_alone_and_may_not_include_a_file_of_this_machine():
    code = '__kernel void mine(__global float *a) { a[0] = 1 /a[1]/a[2]; printf("//a/b/c"); } /**/'
    KernelMethod("mine", code, "mine", launch=lambda layer, p: (1, 1))
    assert code in make_plan(LAYER, "mine", {"UNTUNED": 1}, GPU).run[0].program.source
    with pytest.raises(InputError, match="self-contained"):
        KernelMethod("mine", f'#include "/srv/acme/a.h"\n{code}', "mine", launch=lambda layer, p: (1, 1))
