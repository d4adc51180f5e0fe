"""The CPU time that the guided search takes on the methods' real spaces, with made-up times.

python -m benchmarks.proposal_cost
"""

import statistics
import time
from collections import deque

from benchmarks.landscape import Landscape
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.space import Params, Space
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.kernels.methods.spaces import make_space
from tuner.search import Search

LAYER = Layer(height=28, width=28, in_channels=128, out_channels=128, kernel=(3, 3), padding=(1, 1, 1, 1))
LARGE_GPU = Target(
    vendor="NVIDIA",
    compute_units=132,
    max_work_group_size=1024,
    max_work_item_sizes=(1024, 1024, 64),
    local_memory_bytes=48 * 1024,
)
_TRIALS = 250
_IN_FLIGHT = 8
_SEEDS = 3


def costs_ms(space: Space, seed: int) -> tuple[float, float, float]:
    """Means: a proposal among the first 50, one after 200, and the refill of one stored trial."""
    landscape = Landscape.at_random(space, seed)
    search = Search(space, seed=seed)
    flying: deque[Params] = deque()
    results = []
    asks_s = []
    for _ in range(_TRIALS):
        began = time.process_time()
        params = search.ask()
        asks_s.append(time.process_time() - began)
        assert params is not None
        flying.append(params)
        if len(flying) == _IN_FLIGHT:
            done = flying.popleft()
            results.append((done, *landscape.run(done)))
            search.tell(*results[-1])
    refilled = Search(space, seed=seed)
    began = time.process_time()
    for result in results:
        refilled.tell(*result)
    refill_s = (time.process_time() - began) / len(results)
    return 1e3 * statistics.fmean(asks_s[:50]), 1e3 * statistics.fmean(asks_s[200:]), 1e3 * refill_s


def main() -> None:
    print("| method | proposal, first 50 (ms) | proposal, after 200 (ms) | stored trial (ms) |")
    print("|---|---|---|---|")
    for method in METHOD_NAMES:
        runs = [costs_ms(make_space(LAYER, method, LARGE_GPU), seed) for seed in range(_SEEDS)]
        print(f"| {method} |", *(f"{statistics.fmean(column):.2f} |" for column in zip(*runs, strict=True)))


if __name__ == "__main__":
    main()
