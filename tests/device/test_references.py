"""The reference answers that a sweep keeps in files."""

from contextlib import closing

from tuner import Layer
from tuner.device.measure.references import References


def test_only_as_many_whole_answers_are_deleted_as_a_new_one_needs_and_the_least_recent_first(tmp_path):
    layer = Layer(8, 8, 4, 4, 1)
    with closing(References(tmp_path)) as references:
        references._room_bytes = 3 * 4 * layer.output_size
        paths = {seed: references.whole(layer, seed).values for seed in (0, 1, 2, 0, 3)}
        assert {seed for seed, path in paths.items() if path.exists()} == {0, 2, 3}
        larger = references.whole(Layer(8, 8, 4, 8, 1), 0).values
        assert set(tmp_path.iterdir()) == {paths[3], larger}
