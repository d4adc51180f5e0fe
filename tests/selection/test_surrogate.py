import numpy as np
import pytest

from tests.db.synthetic import GPU, fill
from tuner.kernels.choosing.decision import FEATURES, features
from tuner.kernels.core.limits import Limits
from tuner.results.layers import layer_results
from tuner.selection.fitting import fit_tree
from tuner.selection.samples import samples_by_kind
from tuner.selection.surrogate import made_up_layers
from tuner.table.rule import leaves


def crossing_times(layer):
    """Direct starts sooner and GEMM works faster. They take the same time at ten million multiplies."""
    work = features(layer)["macs"] / 1e6
    return {"direct": 5 + 2 * work, "gemm": 15 + work, "winograd": 100 + 9 * work}


@pytest.fixture
def samples(store):
    fill(store, 60, crossing_times)
    return samples_by_kind(layer_results(store.evidence(GPU), GPU, Limits()))["f32 nhwc"]


def made_up(samples):
    values, regrets = made_up_layers(samples)
    return dict(zip(FEATURES, values.T, strict=True)), dict(zip(samples.methods, regrets.T, strict=True))


def test_made_up_layers_are_labelled_by_the_costs_behind_the_measured_ones(samples):
    values, regrets = made_up(samples)
    work = values["macs"] / 1e6
    assert regrets["direct"] - regrets["gemm"] == pytest.approx(
        np.log((5 + 2 * work) / (15 + work)), abs=0.01
    )


def test_made_up_layers_take_new_shapes_and_only_the_methods_that_apply(samples):
    values, regrets = made_up(samples)
    assert (values["dilation_area"] > 1).any()
    long = (values["kernel_side"] == 1) & (values["kernel_area"] > 7)
    refused = long | (values["groups"] > 1) | (values["stride_area"] > 1)
    assert long.any()
    assert np.isnan(regrets["winograd"][refused]).all()
    assert not np.isnan(regrets["winograd"]).all()


def test_a_tree_is_repeatable_and_its_leaves_count_measured_layers_only(samples):
    tree = fit_tree(samples)
    counts = [leaf.layers for _, leaf in leaves(tree)]
    assert tree == fit_tree(samples)
    assert len(counts) > 1
    assert min(counts) > 0
    assert sum(counts) == 60
