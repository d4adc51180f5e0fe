"""What another's library offers in the place of our kernels. Each one enters itself in `LIBRARIES`."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # every program imports this module, so it loads nothing
    from tuner.kernels.core.method import Method


class Library:
    """A subclass imports each part when it is first asked for. The base stands for having no library."""

    measurer = ""  # the `module:class` that measures its plans in a child process

    def methods(self) -> "dict[str, Method]":
        """Returns them by name, with the library's own choice first. A plan is a request to the library."""
        return {}

    def attach(self, device: Any, path: Path | None) -> Any:
        """Returns the device as "NAME with LIBRARY VERSION". Raises Fault if the library cannot open it."""
        return device

    def formats(self) -> Mapping[str, Callable[[Any], str]]:
        """Returns, for each file that the library reads, a function from a device's results to its text."""
        return {}

    def summary(self, results: Any) -> Iterable[str]:
        """Returns what a report says of the library's own choices."""
        return ()


LIBRARIES: dict[str, Library] = {}
