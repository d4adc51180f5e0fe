"""Score samplers on recorded search spaces, with no device.

python -m benchmarks.replay [SPACES.csv] [--seeds 20] [--no-peers]
"""

import argparse
import statistics
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.recordings import Recording, read_recordings
from tuner.errors import InputError
from tuner.kernels.core.space import Params, key
from tuner.kernels.core.target import Target
from tuner.search import Search, warm_starts
from tuner.sources import read_layers

H100_SPACES = Path(__file__).with_name("data") / "h100-search-spaces.csv"
BUDGETS = (30, 60)
_SCREENING_SEEDS = 3
_FINALISTS = 4  # of Kernel Tuner's strategies, at each budget

Scores = tuple[float, ...]  # one for each budget


def replay(
    recording: Recording, seed: int, sampler: str, others: Sequence[Recording] = (), in_flight: int = 1
) -> list[Params]:
    """What a search measures, in order, when it knows the winners of `others` but never its own."""
    target = Target()
    known = [(target, other.layer, other.winner) for other in others if other.layer != recording.layer]
    starts = warm_starts(recording.layer, target, known)
    search = Search(recording.space(seed), sampler=sampler, seed=seed, warm_starts=lambda: starts)
    asked: list[Params] = []
    flying: deque[Params] = deque()
    while len(asked) < max(BUDGETS) and (params := search.ask()) is not None:
        asked.append(params)
        flying.append(params)
        if len(flying) == in_flight:
            done = flying.popleft()
            search.tell(done, recording.times_us[key(done)])
    return asked


def score(
    recordings: Sequence[Recording], seeds: int, run: Callable[[Recording, int], list[Params]]
) -> Scores:
    """The best time found over the optimum: the geometric mean over layers and seeds."""
    runs = [(recording, run(recording, seed)) for recording, seed in _runs(recordings, seeds)]
    return tuple(
        statistics.geometric_mean(r.slowdown(asked[:budget]) for r, asked in runs) for budget in BUDGETS
    )


def _runs(recordings: Sequence[Recording], seeds: int) -> Iterator[tuple[Recording, int]]:
    """Layers get seeds of their own, or their alike spaces would all see the same random points."""
    for index, recording in enumerate(recordings):
        for seed in range(seeds):
            yield recording, seed * len(recordings) + index


def _our_rows(recordings: Sequence[Recording], seeds: int) -> Iterator[tuple[str, Scores]]:
    for start, others in (("warm", recordings), ("cold", ())):
        for in_flight, remark in ((1, ""), (8, ", 8 in flight")):
            run = partial(replay, sampler="guided", others=others, in_flight=in_flight)
            yield f"guided, {start}{remark}", score(recordings, seeds, run)
    yield "random", score(recordings, seeds, partial(replay, sampler="random"))


def _peer_rows(recordings: Sequence[Recording], seeds: int) -> Iterator[tuple[str, Scores]]:
    yield "Optuna's TPE", score(recordings, seeds, partial(replay, sampler="tpe"))

    from benchmarks.peer_strategies import STRATEGIES, Simulation  # Kernel Tuner is optional

    simulations = {id(recording): Simulation(recording) for recording in recordings}

    def scores(strategy: str, seeds: int) -> Scores:
        # A strategy plans by its budget, so each budget is a run of its own.
        return tuple(
            statistics.geometric_mean(
                recording.slowdown(simulations[id(recording)].measure(strategy, budget, seed))
                for recording, seed in _runs(recordings, seeds)
            )
            for budget in BUDGETS
        )

    screened = {strategy: scores(strategy, min(seeds, _SCREENING_SEEDS)) for strategy in STRATEGIES}
    finalists: set[str] = set()
    for column in zip(*screened.values(), strict=True):
        finalists.update(strategy for _, strategy in sorted(zip(column, screened, strict=True))[:_FINALISTS])
    for strategy in sorted(finalists):
        yield f"Kernel Tuner, {strategy}", scores(strategy, seeds)
    for error, runs in sum(
        (simulation.errors for simulation in simulations.values()), Counter[str]()
    ).items():
        print(f"Kernel Tuner stopped short in {runs} runs of {error}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description="Score samplers on recorded search spaces.")
    parser.add_argument("spaces", nargs="?", type=Path, default=H100_SPACES)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--no-peers", action="store_true", help="leave out TPE and Kernel Tuner")
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    try:
        recordings = read_recordings(
            arguments.spaces, {layer.name: layer for layer in read_layers("headline")}
        )
    except (InputError, OSError) as error:
        parser.error(str(error))
    points = sum(len(recording.times_us) for recording in recordings)
    print(f"{len(recordings)} spaces, {points} points, {arguments.seeds} seeds", file=sys.stderr)
    print("| sampler |", *(f"{budget} measurements |" for budget in BUDGETS))
    print("|---" * (1 + len(BUDGETS)) + "|")
    for rows in (_our_rows,) if arguments.no_peers else (_our_rows, _peer_rows):
        for label, scores in rows(recordings, arguments.seeds):
            print(f"| {label} |", *(f"{value:.3f} |" for value in scores), flush=True)


if __name__ == "__main__":
    main()
