"""Keeps passwords out of messages that quote the command line, such as those about a misplaced URL."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any, TextIO

from tuner.db.backend import address


def hide_passwords(args: Iterable[str]) -> None:
    stand_ins = {}
    for arg in (*args, os.environ.get(address.VARIABLE, "")):
        given = arg.partition("=")[2] if arg.startswith("--") else arg
        # As it was typed, as `repr` quotes it, and as it reads once it has been taken for a path.
        for text in (given, repr(given)[1:-1], os.path.normpath(given)):
            if address.has_password(text):
                stand_ins[text] = address.masked(text)
    if stand_ins:
        sys.stderr = _Masking(sys.stderr, stand_ins)


class _Masking:
    def __init__(self, stream: TextIO, stand_ins: Mapping[str, str]) -> None:
        self._stream, self._stand_ins = stream, stand_ins

    def write(self, text: str) -> int:
        for secret, stand_in in self._stand_ins.items():
            text = text.replace(secret, stand_in)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        if name == "buffer":  # a way around `write`
            raise AttributeError(name)
        return getattr(self._stream, name)
