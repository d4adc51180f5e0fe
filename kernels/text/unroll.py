"""Writes out the loops that a kernel marks with UNROLL, for Mesa.

Mesa never sees that pragma, and unrolls only short loops of its own accord. An array that a remaining loop
indexes stays in memory, where it was meant to be in registers.
"""

from collections.abc import Iterator

from tuner.kernels.text.preprocess import Macros, Tokens, constant, taken_lines

_DEPTHS = {"(": 1, "{": 1, ")": -1, "}": -1}


def unrolled(source: str) -> str:
    """It serves only our own sources, whose conditions do not depend on the driver."""
    lines = taken_lines(source)
    macros = {line.tokens[0]: line for line in lines if line.directive == "define"}
    tokens = tuple(
        token for line in lines for token in ([f"\n{line.text}\n"] if line.directive else line.tokens)
    )
    return " ".join(_written_out(tokens, macros))


def _written_out(tokens: Tokens, macros: Macros) -> Iterator[str]:
    at = 0
    while at < len(tokens):
        head_end = _closed(tokens, at + 2) if tokens[at : at + 2] == ("UNROLL", "for") else 0
        values = _values(tokens[at + 3 : head_end - 1], macros) if head_end else None
        if values is None:
            yield tokens[at]
            at += 1
            continue
        counter, at = " ".join(tokens[at + 3 : at + 5]), _statement_end(tokens, head_end, macros)
        body = " ".join(_written_out(tokens[head_end:at], macros))
        if "continue" in tokens[head_end:at]:
            body = f"do {{ {body} }} while (0);"
        # A `const` counter would make index 0 a cast of the array's address, which keeps it in memory too.
        yield "{" + "".join(f"{{ {counter} = {value}; {body} }}\n" for value in values) + "}"


def _values(head: Tokens, macros: Macros) -> range | None:
    """Lists the values of `i` in `int i = FIRST; i < END; i++` or `i += STEP`, or else gives None."""
    start, test, advance = (part.split() for part in " ".join(head).split(";"))
    if test[1] != "<" or advance[1] not in ("++", "+="):
        return None
    first, end, step = (constant(tuple(one), macros) for one in (start[3:], test[2:], advance[2:] or ["1"]))
    return None if first is None or end is None or step is None else range(first, end, step)


def _statement_end(tokens: Tokens, at: int, macros: Macros) -> int:
    word = tokens[at]
    if word == "{":
        return _closed(tokens, at)
    if word in ("UNROLL", "ROLLED"):
        return _statement_end(tokens, at + 1, macros)
    if word in ("if", "for", "_Pragma"):
        end = _statement_end(tokens, _closed(tokens, at + 1), macros)
        return (
            _statement_end(tokens, end + 1, macros)
            if (word, *tokens[end : end + 1]) == ("if", "else")
            else end
        )
    if word in macros and macros[word].tokens[-1] == "}":  # it stands for a block, and has no semicolon
        return _closed(tokens, at + 1)
    return tokens.index(";", at) + 1


def _closed(tokens: Tokens, at: int) -> int:
    """Returns the place after the bracket that closes the one at `at`."""
    depth = _DEPTHS[tokens[at]]
    while depth:
        at += 1
        depth += _DEPTHS.get(tokens[at], 0)
    return at + 1
