"""Random graphs on a real OpenCL runtime. No step of theirs may need a plainer form."""

import numpy as np
import pytest

from tests.compiler.reading import pair_wherever_possible
from tests.model.graphs import assert_close, expected, random_net
from tuner import Model
from tuner.compiler import passes

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:.*plainer form")]
LIMITS = {"f32": 1e-4, "f16": 1e-2}


def assert_matches(folder, net, outputs, dtype, scales=(1,)):
    path = net.save(folder, *outputs)
    model = Model(path, dtype=dtype, device="cpu")
    for scale in scales:
        feed = {"x": net.feed["x"] * np.float32(scale)}
        for ours, theirs in zip(model.run(None, feed), expected(path, feed), strict=True):
            assert ours.dtype == np.float32
            assert_close(ours.astype(float), theirs.astype(float), LIMITS[dtype], scale)


@pytest.mark.parametrize(
    ("seed", "dtype", "form"),
    [(seed, "f32", form) for seed in (1, 2) for form in ("fused", "unfused")]
    + [(3, "f16", "fused"), (4, "f32", "paired"), (5, "f16", "paired")],
)
def test_in_each_form(tmp_path, monkeypatch, seed, dtype, form):
    if form == "unfused":
        monkeypatch.setattr(passes, "PASSES", ["drop_unused"])
    if form == "paired":
        pair_wherever_possible(monkeypatch.setattr)
    assert_matches(tmp_path, *random_net(seed, length=6), dtype)


@pytest.mark.parametrize("opset", [9, 10, 12])
def test_of_old_operator_sets(tmp_path, opset):
    assert_matches(tmp_path, *random_net(opset, length=6, opset=opset), "f32")


@pytest.mark.parametrize("seed", [6, 7])
def test_with_tensors_that_are_large_enough_to_be_halves(tmp_path, seed):
    assert_matches(tmp_path, *random_net(seed, length=5, large=True), "f16", (1, 1e5))


@pytest.mark.parametrize(("seed", "dtype"), [(8, "f32"), (9, "f16"), (10, "f16")])
def test_on_extreme_values(tmp_path, seed, dtype):
    assert_matches(tmp_path, *random_net(seed, length=5), dtype, (1e-30, 6e4, 1e12, 1))
