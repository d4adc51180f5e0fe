"""One fixed sweep on a Dask cluster of one worker, and then of two, each on a core with its own CPU device.

    python -m benchmarks.farm_scaling [--layers 16] [--trials 3] [--device cpu]

The scheduler and the sweep's own process share those cores. Each run has a new database and program cache.
The random sampler proposes the same configurations whatever the times, so both runs do the same work.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from benchmarks.loopback import Loopback
from tuner.db.store import Store
from tuner.device.discovery.listing import usable_cores
from tuner.device.discovery.places import Places
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import Network
from tuner.sweep.settings import Settings
from tuner.tuning import engage, sweep


def run(workers: int, network: Network, settings: Settings, device: str) -> tuple[float, float]:
    """The seconds that the sweep reports, and those with finding the devices and starting the stations."""
    with tempfile.TemporaryDirectory() as folder, Loopback(Path(folder)) as cluster:
        os.environ["TUNER_CACHE"] = folder
        for core in usable_cores()[:workers]:
            cluster.worker(f"core{core}", core=core)
        started = time.monotonic()
        places = Places((device,), scheduler=cluster.address)
        with engage(places) as devices, Store(Path(folder, "a.db"), create=True) as store:
            swept = sweep([network], devices, store, settings, progress=False)
            whole_s = time.monotonic() - started
    assert len(swept.crew) == workers
    assert [len(table.measured) for table in swept.tables] == [len(network.layers)]
    shares, name = " + ".join(str(seat.trials) for seat in swept.crew), swept.table.target.name
    print(f"{workers} x {name}: {shares} trials in {swept.seconds:.1f} s, {whole_s:.1f} s in all")
    return swept.seconds, whole_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if len(usable_cores()) < 2:
        parser.error("it needs two cores")
    import tuner.farm.cluster
    import tuner.selection.derive  # noqa: F401  # so that the first run does not pay for the imports

    layers = tuple(Layer(14 + at, 14 + at, 32, 32, (3, 3), padding=1) for at in range(args.layers))
    settings = Settings(
        methods=("direct", "implicit-gemm"), trials=args.trials, sampler="random", cooldown_s=0
    )
    one, two = (run(workers, Network("fixed", layers), settings, args.device) for workers in (1, 2))
    print(f"two workers are {one[0] / two[0]:.2f} times as fast as one; {one[1] / two[1]:.2f} with the start")


if __name__ == "__main__":
    main()
