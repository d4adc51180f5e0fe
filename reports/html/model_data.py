"""Makes the page's JSON of a device's models and their steps."""

from typing import Any

from tuner.escape import terminal_text
from tuner.kernels.core.limits import format_size
from tuner.reports.analysis.models import ModelFigures, StepFigures, model_figures
from tuner.reports.analysis.names import first_name, names_of, without_repeats
from tuner.reports.html.results_data import rounded
from tuner.reports.html.sentences import gain_times
from tuner.reports.text import doubts, models
from tuner.reports.wording import cause
from tuner.results.devices import DeviceResults
from tuner.results.layers import Result


def model_data(results: DeviceResults) -> dict[str, Any]:
    """Returns what the page adds to a device's data."""
    if not results.by_step:
        return {"models": []}
    steps, figures = results.parts[0], model_figures(results)
    return {
        "models": [_model(steps, one) for one in figures],
        "modelNote": " ".join(models.total_notes(figures)),
        "stepDoubts": list(map(str, (*doubts.about_times(steps), *doubts.about_short_searches(steps)))),
    }


def _model(results: DeviceResults, model: ModelFigures) -> dict[str, Any]:
    return {
        "name": terminal_text(model.name),
        "beforeUs": rounded(model.before_us),
        "afterUs": rounded(model.after_us),
        "memory": model.peak_bytes and format_size(model.peak_bytes),
        "uses": model.uses,
        "us": rounded(model.time_us),
        "defaultUs": rounded(model.default_us),
        "notes": [*models.pair_notes(model.steps), *models.kept_notes(model)],
        "steps": [_step(results, *one) for one in model.steps],
    }


def _step(results: DeviceResults, result: Result, step: StepFigures) -> dict[str, Any]:
    flags = {"tied": result.tied, "noisy": result.noisy, "stale": result.stale}
    return {
        "name": terminal_text(first_name(result.problem, without_repeats)),
        "names": list(map(terminal_text, names_of(result.problem))),
        "shape": terminal_text(result.problem.describe()),
        "kind": f"{step.dtype} nhwc",
        "winner": step.method,
        "flags": [flag for flag, holds in flags.items() if holds],
        "uses": step.uses,
        "us": rounded(step.time_us),
        "share": rounded(step.share),
        "gain": rounded(step.gain),
        "gainTimes": gain_times(result),
        "runnerUp": step.runner_up,
        "margin": rounded(step.margin),
        "screened": step.runner_up_screened,
        "failures": [
            (one.method, terminal_text(cause(one, results.limits))) for one in doubts.failed(result)
        ],
    }
