"""The two files that ACL reads, and what a report says of ACL's own choices."""

import warnings
from collections import defaultdict
from collections.abc import Iterator

from tuner.db.records import Finalist
from tuner.errors import InputError
from tuner.libraries.acl.kernels import STARTS, function_of, gemm_of, kernels_of, stage_of
from tuner.libraries.acl.methods import DEFAULT, gpu_name, work_group
from tuner.libraries.acl.mlgo import GemmConfig, GemmShape, mlgo_text
from tuner.reports.wording import counted, duration, slowdown
from tuner.results.devices import DeviceResults
from tuner.results.layers import LayerResult
from tuner.results.picking import time_us


def mlgo_file(results: DeviceResults) -> str:
    configs = defaultdict[str, dict[GemmShape, GemmConfig]](dict)
    for result, best in _by_importance(results):
        if gemm := gemm_of(best.outcome, result.layer):
            configs[result.layer.dtype].setdefault(*gemm)
    if not configs:
        raise InputError("no result uses ACL's GEMM, so an MLGO file would be empty")
    return mlgo_text(gpu_name(results.target), results.target.compute_units, dict(sorted(configs.items())))


def tuner_file(results: DeviceResults) -> str:
    """A kernel whose best size is ACL's own has no line. A product's ID holds the MLGO file's block sizes."""
    sizes: dict[str, tuple[int, ...]] = {}
    for _, best in _by_importance(results):
        for kernel in kernels_of(best.outcome):
            if (stage := stage_of(kernel)) in STARTS and kernel.startswith(STARTS[stage]):
                sizes.setdefault(kernel, work_group(best.trial.params, stage))
    lines = [";".join(map(str, (kernel, *size))) for kernel, size in sorted(sizes.items()) if any(size)]
    if not lines:
        warnings.warn("no work-group size beat ACL's own, so the file holds only its header", stacklevel=2)
    return "".join(f"{line}\n" for line in ("lws", *lines))


def _by_importance(results: DeviceResults) -> list[tuple[LayerResult, Finalist]]:
    """Returns each method's best on each layer, since the user's program may choose any of them.

    Layers can share a product's shape or a kernel's ID. Then a winner counts first, and the costlier layer.
    """
    found = [(one, best) for one in results.by_layer for best in one.ranking if best.trial.method != DEFAULT]
    return sorted(
        found, key=lambda pair: (pair[1] is not pair[0].winner, -pair[0].layer.count * time_us(pair[1]))
    )


def summary(results: DeviceResults) -> Iterator[str]:
    """Returns what ACL's choice of function loses once every function is tuned."""
    ruled_us = best_us = wrong = judged = 0.0
    for result in results.by_layer:
        default = result.entries.get(DEFAULT)
        choice = function_of(default.outcome) if default and default.outcome else None
        if choice in result.slowdowns and result.best_us:
            loss = min(result.slowdowns[one] for one in (choice, DEFAULT) if one in result.slowdowns)
            best_us += result.layer.count * result.best_us
            ruled_us += result.layer.count * result.best_us * loss
            wrong, judged = wrong + (loss > 1.02), judged + 1
    if judged:
        layers, loss_text = counted(int(judged), "layer"), slowdown(ruled_us / best_us)
        yield (
            f"ACL's own rule picks a slower function on {wrong:.0f} of {layers}. With every function tuned, "
            f"its picks take {duration(ruled_us)} in all and the winners {duration(best_us)}, so the rule "
            f"costs {loss_text}. The defaults are CLConvolutionLayer with no files."
        )
