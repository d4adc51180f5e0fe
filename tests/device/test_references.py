"""The reference answers that a sweep keeps in files."""

from contextlib import closing

import pytest

from tuner import Layer
from tuner.device.measure.references import References
from tuner.kernels.core.problem import StepProblem


def test_only_as_many_whole_answers_are_deleted_as_a_new_one_needs_and_the_least_recent_first(tmp_path):
    layer = Layer(8, 8, 4, 4, 1)
    with closing(References(tmp_path)) as references:
        references._room_bytes = 3 * 4 * layer.output_size
        paths = {seed: references.whole(layer, seed).values for seed in (0, 1, 2, 0, 3)}
        assert {seed for seed, path in paths.items() if path.exists()} == {0, 2, 3}
        larger = references.whole(Layer(8, 8, 4, 8, 1), 0).values
        assert set(tmp_path.iterdir()) == {paths[3], larger}


@pytest.mark.parametrize("kind", ["attention", "pair"])
def test_a_step_of_matrix_products_is_expected_to_take_about_as_long_as_a_layer_of_its_size(tmp_path, kind):
    layer = Layer(56, 56, 256, 256, 1)
    sizes = {name: getattr(layer, name) for name in ("operations", "input_size", "output_size")}
    step = StepProblem(key="", kind=kind, spec="", description="", dtype="f16", **sizes)
    with closing(References(tmp_path)) as references:
        assert 1 < references.expected_s(step, 0) / references.expected_s(layer, 0) < 5
