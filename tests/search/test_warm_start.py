from dataclasses import replace

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.target import Target
from tuner.search import warm_starts

LAYER = Layer(height=56, width=56, in_channels=64, out_channels=64, kernel=(3, 3))
NEAR = replace(LAYER, out_channels=128)
FAR = replace(LAYER, height=7, width=7, in_channels=512, out_channels=512)
GPU = Target(name="Mali-G77", driver="2")


def test_alike_layers_and_devices_come_first():
    best_first = [
        (replace(GPU, driver="1"), LAYER),
        (GPU, NEAR),
        (replace(GPU, name="Mali-G78"), NEAR),
        (replace(GPU, name="Adreno 740"), NEAR),
        (GPU, FAR),
        (replace(GPU, name="Xeon", kind="cpu"), LAYER),
    ]
    known = [(target, layer, {"rank": rank}) for rank, (target, layer) in enumerate(best_first)]
    assert warm_starts(LAYER, GPU, reversed(known)) == [{"rank": rank} for rank in range(6)]


def test_count_is_of_distinct_winners():
    known = [(GPU, layer, {"item": item}) for layer, item in ((LAYER, 1), (NEAR, 1), (NEAR, 2), (FAR, 4))]
    assert warm_starts(LAYER, GPU, known, count=2) == [{"item": 1}, {"item": 2}]
    assert warm_starts(LAYER, GPU, known, count=0) == warm_starts(LAYER, GPU, []) == []
