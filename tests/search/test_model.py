import numpy as np

from tuner.search.model import SpeedModel

NONE = np.empty((0, 2))


def test_the_model_learns_which_feature_matters():
    seen = np.random.default_rng(0).uniform(0, 4, (30, 2))
    speeds = np.exp(-((seen[:, 0] - 2) ** 2))
    on_the_ridge, off_it = [2.0, 7.0], [0.0, 2.0]
    model = SpeedModel(2)
    for _ in range(10):
        gains = model.gains(seen, speeds, NONE, np.array([on_the_ridge, off_it]))
    fresh = SpeedModel(2).gains(seen, speeds, NONE, np.array([on_the_ridge, off_it]))
    assert gains[0] > max(5 * fresh[0], 10 * gains[1])


def test_a_trial_in_flight_lowers_the_gain_beside_it():
    seen, speeds = np.zeros((1, 2)), np.ones(1)
    left, right = SpeedModel(2).gains(seen, speeds, np.array([[1.0, 0]]), np.array([[-1.1, 0], [1.1, 0]]))
    assert right < left / 2
