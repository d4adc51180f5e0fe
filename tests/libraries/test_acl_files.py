"""ACL's two files and its methods' spaces, with no ACL. test_acl.py has ACL itself read such files."""

import json
import random
import re
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.db.synthetic import outcome, trial
from tuner import InputError, Layer, Table
from tuner.db.records import Finalist
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import default_methods
from tuner.kernels.methods.spaces import make_space
from tuner.libraries.acl.install import built_driver
from tuner.libraries.acl.kernels import gemm_of
from tuner.libraries.acl.methods import FunctionRequest
from tuner.libraries.acl.mlgo import BLOCKS, GemmConfig, GemmShape, mlgo_text

MALI = Target(name="Mali-G77 with ACL 24.11", library="acl", features=("acl-target-g77", "acl-images"))
LAYER = Layer(56, 56, 64, 64, 3, padding=1)
# IDs as ACL 24.11 gave them for this layer, with another GPU's name.
OWN_CHOICE = "gemm_mm_reshaped_lhs_nt_rhs_t_f32_196_64_64_36_5_4_4_2_16_false_true_g77_MP4"
WINOGRAD = "gemm_mm_reshaped_only_rhs_nt_no_pad_y_f32_196_64_64_36_4_16_4_2_true_g77_MP4"
GEMM = "gemm_mm_reshaped_lhs_t_rhs_nt_broadcast_bias_3do_f32_56_64_576_56_4_16_4_2_2_true_true_g77_MP4"
INPUT = "winograd_input_transform_4x4_3x3_stepz1_nhwc64_56_56_1_1_nhwc_g77_MP4"


def ask(text, dtype, shape):
    """What ACL's parser and trees would answer."""

    def leaf(name):
        number = re.search(
            rf"^(\d+), g77, 4, {dtype}, best-performance, static, {name}, \[m,n,k,n\]$", text, re.M
        )[1]
        body = text.partition(f"<heuristic, {number}>\n")[2].partition("</heuristic>")[0]
        nodes = {row[1]: row for row in (line.split(", ") for line in body.splitlines())}
        assert len(nodes) == len(body.splitlines()) == 2 * body.count("b, ") - 2 * body.count("var, b, ") + 1
        node = nodes["0"]
        while node[0] == "b":
            assert (node[2], node[4], node[5], node[6][-1]) == ("var", "<=", "num", ".")
            node = nodes[node[7 if getattr(shape, node[3]) <= float(node[6]) else 8]]
        assert node[2] == name
        return node[3]

    kind = leaf("gemm-type")
    return GemmConfig(kind, tuple(json.loads(leaf(f"gemm-config-{GemmConfig(kind, ()).tree}"))))


shapes = st.builds(GemmShape, *[st.integers(1, 5000)] * 3, st.sampled_from([1, 2, 36]))
configs = st.sampled_from([*BLOCKS, "native"]).flatmap(
    lambda kind: st.builds(
        GemmConfig, st.just(kind), st.tuples(*[st.integers(0, 3)] * len(BLOCKS[GemmConfig(kind, ()).tree]))
    )
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.dictionaries(shapes, configs, min_size=1, max_size=25), shapes)
def test_each_shape_gets_its_own_configuration_and_any_other_a_whole_one_of_them(measured, other):
    text = mlgo_text("g77", 4, {"f16": measured, "f32": {other: GemmConfig("reshaped", (2,) * 9)}})
    assert {shape: ask(text, "f16", shape) for shape in measured} == measured
    assert ask(text, "f16", other) in measured.values()


@pytest.mark.parametrize(
    ("kernel", "shape", "config"),
    [
        (OWN_CHOICE, (196, 64, 64, 36), ("reshaped", (5, 4, 4, 2, 16, 0, 1, 1, 0))),
        (
            WINOGRAD.replace("nt_no", "t_texture_no"),
            (196, 64, 64, 36),
            ("reshaped-only-rhs", (4, 16, 4, 2, 1, 1, 1)),
        ),
        (GEMM, (3136, 64, 576, 3), ("reshaped", (4, 16, 4, 2, 2, 1, 1, 0, 0))),
        (
            "gemm_mm_native_add_bias_f32_1_10_64_1_1_2_4_g77_MP4",
            (1, 10, 64, 1),
            ("native", (1, 2, 4, 1, 0, 0, 0)),
        ),
    ],
)
def test_a_kernels_id_gives_the_product_that_ran(kernel, shape, config):
    assert gemm_of(outcome(1.0, stage_times_us={f"gemm.{kernel}": 1.0}), replace(LAYER, batch=3)) == (
        shape,
        config,
    )


def test_every_configuration_is_one_that_a_file_can_hold():
    rng, space = random.Random(0), make_space(LAYER, "winograd", MALI)
    assert default_methods(LAYER, MALI) == ["default", "gemm", "winograd", "direct", "fft"]
    assert default_methods(replace(LAYER, dilation=2), MALI) == ["default", "gemm"]
    assert FunctionRequest.of(make_plan(LAYER, "winograd", space.default, MALI).programs[0]).mlgo == ""
    for params in (space.draw(rng, {"form": kind}) for kind in BLOCKS for _ in range(20)):
        (program,) = make_plan(LAYER, "winograd", params, MALI).programs
        kind, blocks = ask(FunctionRequest.of(program).mlgo, "f32", GemmShape(196, 64, 64, 36))
        assert {"form": kind, **dict(zip(BLOCKS[kind], blocks, strict=True))}.items() <= params.items()
        assert make_plan(LAYER, "winograd", {**params, "gemm_x": 2, "gemm_y": 1}, MALI).programs == [program]


@pytest.fixture
def swept(store):
    """ACL's rule takes Winograd, and the tuned GEMM is twice as fast as the tuned Winograd."""

    def finalist(method, time_us, kernels, **changes):
        params = make_space(LAYER, method, MALI).nearest(changes)
        result = outcome(time_us, stage_times_us={f"stage.{kernel}": 1.0 for kernel in kernels})
        made = trial(method, layer=LAYER, target=MALI, params=params, result=result, is_default=not changes)
        return Finalist(made, result)

    finalists = [
        finalist("default", 8000.0, [INPUT, OWN_CHOICE]),
        finalist("winograd", 2000.0, [INPUT, WINOGRAD], form="reshaped-only-rhs", input_x=4, input_y=8),
        finalist(
            "gemm", 1000.0, ["im2col3x3_g77_MP4", "gemm_reshape_lhs_g77_MP4", GEMM], form="reshaped", gemm_x=2
        ),
    ]
    store.set_finalists(MALI, LAYER, finalists)


def test_the_exports_and_the_report(swept, tuner):
    assert tuner("export", "--format=acl-tuner").out.splitlines() == [
        "lws",
        f"{GEMM};2;1;1",
        f"{INPUT};4;8;1",
    ]
    text = tuner("export", "--format=mlgo").out
    assert ask(text, "f32", GemmShape(196, 64, 64, 36)) == ("reshaped-only-rhs", (4, 16, 4, 2, 1, 0, 0))
    assert ask(text, "f32", GemmShape(3136, 64, 576, 1)).kind == "reshaped"
    report = " ".join(tuner("report", "--detail").out.split())
    assert "Gain over the defaults: 8.00x" in report
    assert "slower function on 1 of 1 layer" in report
    assert "its picks take 2.00 ms in all and the winners 1.00 ms" in report
    assert "ACL" in tuner("report", "--format=html").out

    tuner("export", "--format=python", "-otable.py")
    tuner("export", "-otable.json")
    order, table = runpy.run_path("table.py")["select_methods"], Table.load("table.json")
    assert order(None, replace(LAYER, height=30)) == ["gemm", "winograd", "default"]
    assert (
        order(None, replace(LAYER, kernel=5))
        == [table.lookup(replace(LAYER, kernel=5)).method]
        == ["default"]
    )
    assert "TUNER_METHOD_DEFAULT" in tuner("export", "--format=c").out
    assert "no kernels" in tuner("export", "--format=bundle", "-obundle", code=2).err


def test_a_table_cannot_name_code_to_load():
    with pytest.raises(InputError, match="unknown library"):
        make_space(LAYER, "gemm", replace(MALI, library="os"))


def test_what_is_missing_is_named_in_one_message(planted_db, tuner, tmp_path, monkeypatch):
    assert "`tuner sweep --library acl`" in tuner("export", "--format=mlgo", "--db", planted_db, code=2).err
    assert "on the board itself" in tuner("sweep", "--library=acl", "--remote=ssh:board", code=2).err
    assert "choose from acl" in tuner("sweep", "--library=cudnn", code=2).err
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(
        InputError, match=r"no Arm Compute Library in .* no C\+\+ compiler .* apt-get install"
    ):
        built_driver(tmp_path)
    assert not Path("tuner.db").exists()
