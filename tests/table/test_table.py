import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import pytest

from tests.db.synthetic import GPU, LAYER, add_round, finalist, outcome, tuned_params
from tuner import Choice, InputError, Layer, NotApplicable, Table
from tuner.errors import Status
from tuner.kernels.choosing.decision import Leaf
from tuner.kernels.core.limits import Limits
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import default_methods
from tuner.kernels.methods.spaces import make_space
from tuner.table import table as table_module
from tuner.table.rule import Tree
from tuner.table.table import shipped_table


@pytest.fixture
def table(store, path):
    tuned = [
        finalist(method, time, params=tuned_params(LAYER, method))
        for method, time in (("gemm", 4.0), ("implicit-gemm", 5.0), ("direct", 6.0))
    ]
    store.set_finalists(GPU, LAYER, tuned)
    return Table.from_db(path)


def edited(table, tmp_path, change):
    data = json.loads(table.to_json())
    change(data)
    (tmp_path / "table.json").write_text(json.dumps(data))
    return tmp_path / "table.json"


def test_a_measured_layer_gets_its_winner_whatever_its_name(table, tmp_path):
    loaded = Table.load(edited(table, tmp_path, lambda data: data.update(added_later=1)))
    choice = loaded.lookup(replace(LAYER, name="conv", count=3))
    assert (choice.method, choice.time_us, choice.source, choice.stale) == ("gemm", 4.0, "measured", False)
    assert choice.params == tuned_params(LAYER, "gemm")
    assert choice.plan_hash == make_plan(LAYER, "gemm", choice.params, GPU).digest
    assert (loaded.target, loaded.to_json()) == (GPU, table.to_json())


def test_loading_and_looking_up_need_only_the_standard_library(table, tmp_path):
    code = (
        "import sys; from tuner import Layer, Table; table = Table.load(sys.argv[1])\n"
        "print([table.lookup(Layer(14, width, 32, 32, 3, padding=1)).source for width in (14, 15)])\n"
        "print({'numpy', 'sqlalchemy', 'pandas', 'optuna', 'pyopencl', 'sklearn'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, edited(table, tmp_path, len)], text=True)
    assert printed == "['measured', 'predicted']\nset()\n"


def test_from_db_picks_again_under_other_limits(store, path):
    rough = finalist("winograd", result=outcome(1.0, Status.INACCURATE, error=1e-3))
    store.set_finalists(
        GPU, LAYER, [rough, finalist("gemm", 2.0, workspace_bytes=2**20), finalist("direct", 3.0)]
    )
    limits = {}, {"fast_math": True}, {"max_workspace": "1KB"}
    assert [Table.from_db(path, **one).lookup(LAYER).method for one in limits] == [
        "gemm",
        "winograd",
        "direct",
    ]


def test_several_devices_are_listed_and_refused(store, path):
    add_round(store, LAYER, {"gemm": 1.0})
    add_round(store, LAYER, {"direct": 1.0}, replace(GPU, name="Synthetic GPU 2"))
    with pytest.raises(InputError, match="'Synthetic GPU', 'Synthetic GPU 2'"):
        Table.from_db(path)
    with pytest.raises(InputError, match="no device matches 'mali'"):
        Table.from_db(path, "mali")
    assert [Table.from_db(path, name).lookup(LAYER).method for name in ("synthetic gpu", "2")] == [
        "gemm",
        "direct",
    ]


def test_an_older_drivers_winner_is_stale_until_the_layer_is_swept_again(store, path):
    other, updated = replace(LAYER, height=9), replace(GPU, driver="2.0")
    for layer in (LAYER, other):
        add_round(store, layer, {"gemm": 1.0})
    add_round(store, other, {"direct": 2.0}, updated)
    store.add_trial(updated, finalist().trial)
    table = Table.from_db(path)
    assert table.target == updated
    assert [(one.method, one.stale) for one in map(table.lookup, (LAYER, other))] == [
        ("gemm", True),
        ("direct", False),
    ]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({}, ("gemm", "measured", False)),
        ({"plan_hash": "an older plan"}, ("gemm", "measured", True)),
        ({"params": {"renamed": 4}}, ("gemm", "predicted", True)),
        ({"method": "withdrawn"}, (default_methods(LAYER, GPU)[0], "predicted", True)),
    ],
)
def test_a_table_from_other_kernel_code_says_what_still_holds(table, tmp_path, result, expected):
    def age(data):
        data["code_hash"] = "older"
        data["entries"][0]["results"][0].update(result)

    aged = replace(Table.load(edited(table, tmp_path, age)), rule={"f32 nhwc": Tree(Leaf(("gemm",)))})
    choice = aged.lookup(LAYER)
    assert (choice.method, choice.source, choice.stale) == expected
    assert aged.lookup(replace(LAYER, width=15)).stale == choice.stale
    assert make_space(LAYER, choice.method, GPU).violation(choice.params) is None


def test_tuned_parameters_outlive_a_parameter_that_was_withdrawn():
    tuned = tuned_params(LAYER, "gemm")
    aged = Table(GPU, measured={LAYER: [Choice(method="gemm", params={**tuned, "withdrawn": 1})]})
    assert (aged.lookup(LAYER).params, aged.lookup(LAYER).stale) == (tuned, True)


def test_a_strict_table_passes_over_a_winner_that_keeps_values_in_half():
    layer = replace(LAYER, dtype="f16")
    narrow = Choice(method="winograd", params=make_space(layer, "winograd", GPU).nearest({"half_tiles": 1}))
    plain = Choice(method="direct", params=make_space(layer, "direct", GPU).default)
    assert Table(GPU, Limits(fast_math=True), {layer: [narrow, plain]}).lookup(layer).method == "winograd"
    assert Table(GPU, measured={layer: [narrow, plain]}).lookup(layer).method == "direct"
    assert Table(GPU, measured={layer: [narrow]}).lookup(layer).params == {**narrow.params, "half_tiles": 0}


def test_a_huge_file_of_another_kind_is_refused_unread(tmp_path):
    with (tmp_path / "model.bin").open("wb") as file:
        file.truncate(3 << 30)
    tracemalloc.start()
    with pytest.raises(InputError, match="is not a table"):
        Table.load(tmp_path / "model.bin")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100 << 20


def test_on_a_smaller_device_the_parameters_are_made_valid_and_not_called_measured(table):
    small = replace(GPU, name="Small", max_work_group_size=32, local_memory_bytes=1024)
    choice = table.on(small).lookup(LAYER)
    assert (choice.method, choice.source, choice.stale, choice.time_us) == ("gemm", "predicted", True, None)
    assert make_space(LAYER, "gemm", small).violation(choice.params) is None


def test_a_prediction_takes_the_rules_method_and_the_closest_layers_parameters(store, table, path):
    far = Layer(112, 112, 256, 256, (1, 1))
    add_round(store, far, {"gemm": 9.0})
    rule = {"f32 nhwc": Tree(Leaf(("winograd", "gemm")), 1.02)}
    choice = replace(Table.from_db(path), rule=rule).lookup(replace(LAYER, height=28, width=28, stride=2))
    assert (choice.method, choice.source, choice.expected_slowdown) == ("gemm", "predicted", 1.02)
    assert (choice.params, choice.time_us, choice.plan_hash) == (tuned_params(LAYER, "gemm"), None, "")


@pytest.mark.parametrize("tf32", [0, 1])
def test_only_nearly_the_same_layer_lends_its_tiles_for_matrix_units(tf32):
    target, limits = replace(GPU, features=("mma",)), Limits(fast_math=True)
    layer = Layer(56, 56, 64, 64, 3, padding=1)

    def starts(layer):
        return make_space(layer, "implicit-gemm", target).with_value("tf32", tf32).starts

    def predicted(params, layer_asked):
        measured = {layer: [Choice(method="implicit-gemm", params=params, time_us=9.0)]}
        rule = {"f32 nhwc": Tree(Leaf(("implicit-gemm",)))}
        return Table(target, limits=limits, measured=measured, rule=rule).lookup(layer_asked).params

    near, far = replace(layer, height=57), replace(layer, height=112)
    on_units, portable = (
        next(one for one in starts(layer)[1:] if one["form"] == f) for f in ("mma", "tiled")
    )
    assert predicted(on_units, near) == on_units
    assert predicted(on_units, far) == starts(far)[0] != on_units
    assert starts(far)[0]["tf32"] == tf32
    assert predicted(portable, far) == portable


def test_a_prediction_passes_over_a_method_that_needs_too_much_memory(table):
    ruled = replace(table, rule={"f32 nhwc": Tree(Leaf(("gemm", "direct")))})
    assert ruled.lookup(Layer(1080, 1920, 64, 3, (9, 9), padding=4)).method == "direct"
    assert replace(ruled, limits=Limits(max_workspace=0)).lookup(replace(LAYER, width=15)).method == "direct"


def test_a_layer_that_nothing_fits_is_refused_with_the_cause(table):
    with pytest.raises(NotApplicable, match=r"the buffer 'input' needs .* 32-bit indices"):
        table.lookup(Layer(540, 960, 64, 256, 3, batch=200))
    with pytest.raises(NotApplicable, match="within the table's limits"):
        replace(table, methods=("fft",), limits=Limits(max_workspace=0)).lookup(Layer(40, 40, 8, 8, 3))


def test_with_nothing_to_go_by_a_lookup_gives_the_default(table):
    unlike = Layer(300, 300, 3, 3, (9, 9), dtype="qasymm8")
    for choice, target in ((table.lookup(unlike), GPU), (Table().lookup(unlike), Table().target)):
        assert (choice.method, choice.source) == (default_methods(unlike, target)[0], "default")
        assert choice.params == make_space(unlike, choice.method, target).default
    with pytest.raises(NotApplicable, match="fft, lookup"):
        replace(table, methods=("fft",)).lookup(unlike)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.update(version=2), "newer format version 2"),
        (lambda data: data.update(format="tuner-report"), "not a table"),
        (lambda data: data.pop("entries"), "damaged: 'entries' is missing"),
        (lambda data: data.update(device=[]), "damaged"),
        (lambda data: data["device"].update(compute_units="many"), "damaged: compute_units"),
        (lambda data: data["limits"].update(max_workspace="big"), "damaged"),
        (lambda data: data["entries"][0]["layer"].update(height=0), "damaged: height"),
        (lambda data: data["entries"][0].update(results=[]), "damaged"),
        (lambda data: data["entries"][0]["results"][0].update(params=7), "damaged: params"),
        (lambda data: data["entries"][0]["results"][0].update(params={"m0": [1]}), "damaged: m0"),
        (lambda data: data.update(rule={"f32 nhwc": {"root": {"feature": "x"}, "slowdown": 1}}), "damaged"),
    ],
)
def test_a_damaged_or_newer_table_is_named_as_such(table, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        Table.load(edited(table, tmp_path, change))


def test_a_cut_off_or_missing_or_binary_file_is_refused(table, tmp_path, path):
    (tmp_path / "cut.json").write_text(table.to_json()[:-40])
    for file, message in (
        (tmp_path / "cut.json", "damaged"),
        (tmp_path / "no", "cannot read"),
        (path, "not a table"),
    ):
        with pytest.raises(InputError, match=message):
            Table.load(file)


def test_a_shipped_table_is_found_by_device_model(table, tmp_path, monkeypatch):
    (tmp_path / "gpu.json").write_text(table.to_json())
    monkeypatch.setattr(table_module, "SHIPPED", tmp_path)
    assert not shipped_table(GPU).lookup(LAYER).stale
    choice = shipped_table(replace(GPU, driver="2.0")).lookup(LAYER)
    assert (choice.method, choice.source, choice.stale) == ("gemm", "measured", True)
    assert shipped_table(replace(GPU, compute_units=8)) is None


def test_the_shipped_table_is_found_for_its_device():
    h100 = Table.load(table_module.SHIPPED / "nvidia-h100-80gb-hbm3.json").target
    table = shipped_table(h100)
    assert all(sum(layer.dtype == dtype for layer in table.measured) > 200 for dtype in ("f32", "f16"))
    assert table.lookup(next(iter(table.measured))).time_us > 0
    assert table.lookup(Layer(57, 57, 64, 64, 3)).source == "predicted"
    assert shipped_table(replace(h100, name="another", compute_units=108)) is None
    on_h200 = shipped_table(replace(h100, name="NVIDIA H200")).lookup(layer := next(iter(table.measured)))
    assert (on_h200.source, on_h200.params) == ("predicted", table.lookup(layer).params)
