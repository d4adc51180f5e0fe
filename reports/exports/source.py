"""`tuner source` gives a configuration's kernels, with their comments and what their launches need."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from tuner.escape import terminal_text
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.plan import Launch, Plan, Program
from tuner.kernels.core.problem import Problem
from tuner.kernels.core.source import with_comments
from tuner.kernels.core.space import format_params
from tuner.kernels.problems.plans import plan_of
from tuner.reports.analysis.frames import problem_data
from tuner.reports.analysis.names import file_stem
from tuner.reports.output import json_text, slug
from tuner.table.choice import Choice
from tuner.table.lookup import require_loaded
from tuner.table.table import Table

INDEX = "launches.json"
VERSION = 1

_ROLES = {
    "input": "you fill it for each run",
    "output": "the result",
    "given": "you fill it once",
    "temporary": "needed only while the weights are prepared",
    "prepared": "written once, and kept",
    "workspace": "scratch memory of a run",
}
_GIVEN = {
    "weights": "as (out, in / groups, kh, kw)",
    "epilogue": "with a row of biases and a row of slopes, each zeros where the layer has none",
}


def source_files(table: Table, choices: Mapping[Problem, Choice]) -> Iterator[tuple[str, str]]:
    """Yields the name and text of each program of each layer or step, and last of the index."""
    entries: dict[str, list[dict[str, Any]]] = {"layers": [], "steps": []}
    taken = Counter[str]()
    for problem, choice in choices.items():
        require_loaded(table, choice)
        plan, files = plan_of(problem, choice.method, choice.params, table.target), dict[Program, str]()
        for launch in plan.prepare + plan.run:
            if launch.program not in files:
                stem = f"{file_stem(problem)}-{slug(launch.kernel)}"
                taken[stem] += 1
                files[launch.program] = stem + f"-{taken[stem]}" * (taken[stem] > 1) + ".cl"
        head = "".join(
            f"// {_comment(line)}".rstrip() + "\n" for line in _about(table, problem, choice, plan, files)
        )
        for program, name in files.items():
            this = f"//\n// This is {name}. Its build options: {program.options or 'none'}\n"
            if program.binary_edits:
                this += "// Its binary is text. Replace these there, and build a program from the result:\n"
                this += "".join(f'//   "{old}" with "{new}"\n' for old, new in program.binary_edits)
            yield name, head + this + "\n" + with_comments(program)
        entries["layers" if isinstance(problem, Layer) else "steps"].append(
            _entry(problem, choice, plan, files)
        )
    device = {"name": table.target.name, "driver": table.target.driver}
    yield (
        INDEX,
        json_text({"format": "tuner-source", "version": VERSION, "device": device, **entries}),
    )


def _about(
    table: Table, problem: Problem, choice: Choice, plan: Plan, files: dict[Program, str]
) -> Iterator[str]:
    measured_us = choice.time_us if choice.source == "measured" else None
    how = f"measured at {measured_us:.1f} us" if measured_us else f"{choice.source}, and not measured"
    yield f"{problem.describe()}, for {table.target.name}"
    yield f"{choice.method}, {how}{', stale' * choice.stale}: {format_params(choice.params)}"
    yield from ("", "Buffers")
    for one in plan.buffers:
        kind = f"{one.element} {'x'.join(map(str, one.shape))}{', a 2-D RGBA image' * one.image}"
        content = _GIVEN.get(one.name, "") if isinstance(problem, Layer) else ""
        if one.name == "epilogue" and isinstance(problem, Layer) and problem.quantised:
            content = "with the zero points, biases and scales that `requantise` reads"
        yield f"  {one.name}: {kind}, {one.size_bytes} bytes; {_ROLES[one.role]} {content}"
    for title, launches in (
        ("Launches that prepare the weights, once", plan.prepare),
        ("Launches of a run", plan.run),
    ):
        yield from ("", title) if launches else ()
        for launch in launches:
            data = _launch(launch, files)
            sizes = ", ".join(
                f"{name} {data[name]}" for name in ("global", "local", "offset") if any(data[name])
            )
            yield f"  {launch.kernel}({', '.join(map(str, launch.args))}) of {data['file']}; {sizes}"


def _comment(line: str) -> str:
    """A driver's name for its device must not end the comment, or carry it on to the next line."""
    return terminal_text(line).replace("\\", "/").replace("??", "?")


def _entry(problem: Problem, choice: Choice, plan: Plan, files: dict[Program, str]) -> dict[str, Any]:
    buffers = ("name", "role", "element", "shape", "image", "size_bytes")
    return {
        "name": problem.name,
        **problem_data(problem),
        **{name: getattr(choice, name) for name in ("method", "source", "stale", "time_us")},
        "params": dict(choice.params),
        "buffers": [{name: getattr(one, name) for name in buffers} for one in plan.buffers],
        "prepare": [_launch(one, files) for one in plan.prepare],
        "run": [_launch(one, files) for one in plan.run],
    }


def _launch(launch: Launch, files: dict[Program, str]) -> dict[str, Any]:
    whole, local = map(list, launch.sizes)
    return {
        "file": files[launch.program],
        "options": launch.program.options,
        "binary_edits": launch.program.binary_edits,
        "kernel": launch.kernel,
        "args": launch.args,
        "global": whole,
        "local": local,
        "offset": [launch.first_group * launch.local_size] + [0] * len(launch.more_axes),
    }
