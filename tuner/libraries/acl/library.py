"""ACL as the rest of the tuner sees it. Every program imports this, so each part loads on first use."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from tuner.kernels.core.libraries import Library


class Acl(Library):
    measurer = "tuner.libraries.acl.measurer:AclMeasurer"

    def methods(self) -> dict[str, Any]:
        from tuner.libraries.acl.methods import METHODS

        return METHODS

    def attach(self, device: Any, path: Path | None) -> Any:
        from tuner.libraries.acl.measurer import attach

        return attach(device, path)

    def formats(self) -> Mapping[str, Callable[[Any], str]]:
        from tuner.libraries.acl.exports import mlgo_file, tuner_file

        return {"mlgo": mlgo_file, "acl-tuner": tuner_file}

    def summary(self, results: Any) -> Iterable[str]:
        from tuner.libraries.acl.exports import summary

        return summary(results)
