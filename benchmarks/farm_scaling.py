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
from tuner.device.discovery.places import Places
from tuner.device.listing import usable_cores
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import Network
from tuner.sweep.settings import Settings
from tuner.tuning import open_devices, sweep


def run(workers: int, network: Network, settings: Settings, device: str) -> tuple[float, float]:
    """The seconds of the sweep itself, and those with finding the devices."""
    with tempfile.TemporaryDirectory() as folder, Loopback(Path(folder)) as cluster:
        os.environ["TUNER_CACHE"] = folder
        for core in usable_cores()[:workers]:
            cluster.worker(f"core{core}", core=core)
        started = time.monotonic()
        places = Places((device,), scheduler=cluster.address)
        with open_devices(places) as devices, Store(Path(folder, "a.db"), create=True) as store:
            found = time.monotonic()
            swept = sweep([network], devices, store, settings, progress=False)
            sweep_s, whole_s = time.monotonic() - found, time.monotonic() - started
    assert len(swept.members) == workers
    assert [len(table.measured) for table in swept.tables] == [len(network.layers)]
    shares, name = " + ".join(str(member.trials) for member in swept.members), swept.table.target.name
    print(f"{workers} x {name}: {shares} trials in {sweep_s:.1f} s, {whole_s:.1f} s in all")
    return sweep_s, whole_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if len(usable_cores()) < 2:
        parser.error("it needs two cores")
    import tuner.farm.cluster  # noqa: F401  # so that the first run does not pay for the imports

    layers = tuple(Layer(14 + at, 14 + at, 32, 32, (3, 3), padding=1) for at in range(args.layers))
    settings = Settings(
        methods=("direct", "implicit-gemm"), trials=args.trials, sampler="random", cooldown_s=0
    )
    one, two = (run(workers, Network("fixed", layers), settings, args.device) for workers in (1, 2))
    print(f"two workers are {one[0] / two[0]:.2f} times as fast as one; {one[1] / two[1]:.2f} with the start")


if __name__ == "__main__":
    main()
