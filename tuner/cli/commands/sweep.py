"""`tuner sweep`."""

import gc
from time import monotonic
from typing import Annotated

import typer

from tuner.cli import options


def sweep(
    sources: options.Sources = None,
    db: options.Db = options.DEFAULT_DB,
    devices: Annotated[
        list[str] | None,
        typer.Option("--device", metavar="TEXT", help="Part of a device's name, or all. Repeatable."),
    ] = None,
    remotes: Annotated[
        list[str] | None,
        typer.Option("--remote", metavar="ssh:HOST|adb:SERIAL", help="A board or a phone. Repeatable."),
    ] = None,
    runner: options.Runner = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use the devices of this Dask cluster's workers.")
    ] = None,
    library: Annotated[
        str | None,
        typer.Option(metavar="acl", help="Tune Arm Compute Library's kernels in the place of ours."),
    ] = None,
    library_path: options.LibraryPath = None,
    dtypes: options.Dtypes = None,
    layouts: options.Layouts = None,
    inputs: options.Inputs = None,
    as_written: Annotated[
        bool, typer.Option("--as-written", help="Tune a model file's own convolution layers, not its steps.")
    ] = False,
    whole: Annotated[
        bool, typer.Option("--whole", help="Refuse a source that cannot be tuned as a whole model.")
    ] = False,
    methods: options.Methods = None,
    trials: Annotated[
        int | None, typer.Option(help="Configurations for each layer and method, stored ones included. [20]")
    ] = None,
    time: Annotated[
        str | None, typer.Option(help="From start to exit, as in 10m. Alone, it lifts the cap on trials.")
    ] = None,
    fast_math: options.FastMath = False,
    max_error: options.MaxError = None,
    max_workspace: options.MaxWorkspace = None,
    sampler: Annotated[str, typer.Option(help="guided, tpe, random or exhaustive.")] = "guided",
    seed: Annotated[int, typer.Option(help="For the search and its random inputs.")] = 0,
    jobs: Annotated[int | None, typer.Option(help="Builder processes. [what cores and memory allow]")] = None,
    cooldown: Annotated[str, typer.Option(help="How long to rest a device that has slowed down.")] = "2s",
    deadline: Annotated[
        str, typer.Option(help="After this long, a build or a kernel counts as hung.")
    ] = "60s",
    retry_failed: Annotated[
        bool,
        typer.Option("--retry-failed", help="Try again what failed to build or run, however often it has."),
    ] = False,
) -> None:
    """Tune each step of a model, or each layer of another source. Check the results and store them."""
    started = monotonic()  # before the imports, which take seconds on a board
    from tuner.cli.sweep_run import run_sweep
    from tuner.device.discovery.places import Places
    from tuner.sweep.settings import Settings, parse_duration

    settings = Settings(
        methods=tuple(methods or ()),
        library=library or "",
        trials=trials,
        time_s=None if time is None else parse_duration(time),
        limits=options.limits(fast_math, max_error, max_workspace),
        sampler=sampler,
        seed=seed,
        jobs=jobs,
        cooldown_s=parse_duration(cooldown),
        deadline_s=parse_duration(deadline),
        retry_failed=retry_failed,
    )
    places = Places.of(devices, remotes, runner, scheduler, settings.library, library_path)
    reading = {"dtypes": dtypes or (), "layouts": layouts or (), "inputs": inputs or ()}
    complete = run_sweep(
        sources or (), db, places, settings, started, whole=whole, as_written=as_written, **reading
    )
    gc.freeze()  # else the exit spends a part of --time on collecting the searches
    raise typer.Exit(0 if complete else 1)
