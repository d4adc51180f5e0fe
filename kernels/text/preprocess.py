"""The part of a program's source that reaches the compiler, from which its hash is made.

Comments, spacing, branches that are not taken and macros that nothing uses are left out. Macros are not
expanded, which would take ten times as long. So two sources with one result always compile alike, but
renaming a macro that is in use changes the result.
"""

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

Tokens = tuple[str, ...]

_QUOTED = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_COMMENT = re.compile(rf"({_QUOTED})|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TOKEN = re.compile(
    rf"{_QUOTED}|\.?\d(?:[eEpP][+-]|[\w.])*|\w+|\.\.\.|<<=?|>>=?|->|[-+*/%&|^<>=!]=|([-+&|#])\1|\S"
)
_MACRO_WITH_ARGUMENTS = re.compile(r"\s*#\s*define\s+\w+\(")
_OUR_NAME = re.compile(r"(?!CL_|FP_)[A-Z][A-Z0-9_]*")  # a driver may define any other

# By precedence, the loosest first.
_OPERATORS: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": lambda a, b: int(a / b), "%": lambda a, b: a - b * int(a / b)},
)


class _UndecidedError(Exception):
    """A condition depends on the driver, or uses more of C than is evaluated here."""


class Line(NamedTuple):
    directive: str  # empty for code
    tokens: Tokens  # those after the directive
    text: str
    takes_arguments: bool


Macros = Mapping[str, Line]  # by name


def essential_text(source: str) -> str:
    """Where a condition cannot be decided, all branches and macros are kept.

    So they are after a `#line`, which starts a user's source: that may test any of a driver's macros.
    """
    source = source.replace("\\\n", "")
    if "//" in source or "/*" in source:
        source = _COMMENT.sub(lambda found: found[1] or " ", source)
    lines = [line for line in map(_parse, source.splitlines()) if line.text]
    try:
        taken = list(_taken(lines))
    except (_UndecidedError, IndexError, ZeroDivisionError, RecursionError):
        return "\n".join(line.text for line in lines if line.directive != "line")
    used = _used_names(taken)
    kept = [line for line in taken if not _is_macro(line) or line.tokens[0] in used]
    parts = []
    for kind, run in groupby(kept, key=lambda line: "macro" if _is_macro(line) else line.directive):
        # The order of neighbouring macros does not matter, and nor do the line breaks in code.
        ordered = sorted(run, key=lambda line: line.tokens[0] if _is_macro(line) else "")
        parts.append(("\n" if kind else " ").join(line.text for line in ordered))
    return "\n".join(parts)


def taken_lines(source: str) -> list[Line]:
    """The source must have no comments, and only conditions that can be decided."""
    return list(_taken([line for line in map(_parse, source.replace("\\\n", "").splitlines()) if line.text]))


def constant(tokens: Tokens, macros: Macros) -> int | None:
    """Evaluates an expression of whole numbers and macros. Returns None if it holds anything else."""
    try:
        return _value(tokens, macros)
    except _UndecidedError:
        return None


@lru_cache(maxsize=8192)
def _parse(line: str) -> Line:
    tokens = tuple(found[0] for found in _TOKEN.finditer(line))
    if tokens[:1] != ("#",) or len(tokens) < 2:
        return Line("", tokens, " ".join(tokens), False)
    takes_arguments = bool(_MACRO_WITH_ARGUMENTS.match(line))
    gap = "" if takes_arguments else " "
    return Line(tokens[1], tokens[2:], " ".join(tokens[:3]) + gap + " ".join(tokens[3:]), takes_arguments)


def _is_macro(line: Line) -> bool:
    return line.directive in ("define", "undef")


def _taken(lines: Sequence[Line]) -> Iterator[Line]:
    macros: dict[str, Line] = {}
    # For each open #if: whether its present branch is taken, and whether a later one may still be.
    branches = [(True, False)]
    for line in lines:
        taking, open_ = branches[-1]
        if line.directive in ("if", "ifdef", "ifndef"):
            holds = taking and _holds(line, macros)
            branches.append((holds, taking and not holds))
        elif line.directive in ("elif", "else"):
            holds = open_ and (line.directive == "else" or _holds(line, macros))
            branches[-1] = holds, open_ and not holds
        elif line.directive == "endif":
            branches.pop()
        elif taking:
            if line.directive == "define":
                macros[line.tokens[0]] = line
            elif line.directive == "undef":
                macros.pop(line.tokens[0], None)
            elif line.directive in ("include", "line"):
                raise _UndecidedError
            yield line
    if len(branches) != 1:
        raise _UndecidedError


def _holds(line: Line, macros: Macros) -> bool:
    if line.directive in ("ifdef", "ifndef"):
        return _defined(line.tokens[0], macros) == (line.directive == "ifdef")
    return bool(_value(line.tokens, macros))


def _value(tokens: Tokens, macros: Macros) -> int:
    stack = ["", *reversed(list(_expanded(tokens, macros)))]
    value = _evaluate(stack)
    if stack != [""]:
        raise _UndecidedError
    return value


def _defined(name: str, macros: Macros) -> bool:
    if name not in macros and not _OUR_NAME.fullmatch(name):
        raise _UndecidedError
    return name in macros


def _expanded(tokens: Tokens, macros: Macros) -> Iterator[str]:
    rest = list(reversed(tokens))
    while rest:
        token = rest.pop()
        if not token.isidentifier():
            yield token
        elif token == "defined":
            name = _arguments(rest)[0][0] if rest[-1] == "(" else rest.pop()
            yield str(int(_defined(name, macros)))
        elif not _defined(token, macros):
            yield "0"
        elif macros[token].takes_arguments:
            body = list(reversed(macros[token].tokens[1:]))
            given = {name[0]: value for name, value in zip(_arguments(body), _arguments(rest), strict=False)}
            yield from _expanded(tuple(t for word in reversed(body) for t in given.get(word, [word])), macros)
        else:
            yield from _expanded(macros[token].tokens[1:], macros)


def _arguments(stack: list[str]) -> list[list[str]]:
    """Takes a list in parentheses off the stack of tokens."""
    if stack.pop() != "(":
        raise _UndecidedError
    arguments: list[list[str]] = [[]]
    depth = 0
    while (token := stack.pop()) != ")" or depth:
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(token)
    return arguments


def _evaluate(stack: list[str]) -> int:
    """Takes an expression off the stack of tokens."""
    value = _operation(stack, 0)
    if stack[-1] != "?":
        return value
    _, then, _, otherwise = stack.pop(), _evaluate(stack), stack.pop(), _evaluate(stack)
    return then if value else otherwise


def _operation(stack: list[str], level: int) -> int:
    if level == len(_OPERATORS):
        return _operand(stack)
    value = _operation(stack, level + 1)
    while stack[-1] in _OPERATORS[level]:
        value = _OPERATORS[level][stack.pop()](value, _operation(stack, level + 1))
    return value


def _operand(stack: list[str]) -> int:
    token = stack.pop()
    if token in ("!", "-"):
        return -_operand(stack) if token == "-" else not _operand(stack)
    if token == "(":
        value = _evaluate(stack)
        if stack.pop() == ")":
            return value
    elif re.fullmatch(r"0|[1-9]\d{0,14}", token):
        return int(token)
    raise _UndecidedError


def _used_names(lines: Sequence[Line]) -> set[str]:
    """Finds each token of the code and of the macros it uses, and each macro that `##` could make."""
    used = set[str]().union(*(line.tokens for line in lines if not _is_macro(line)))
    unused = [line for line in lines if _is_macro(line)]
    while reached := [line for line in unused if line.tokens[0] in used] or [
        line for line in unused if "##" in used and _is_pasted(line.tokens[0], used)
    ]:
        used.update(*(line.tokens for line in reached))
        done = {line.tokens[0] for line in reached}
        unused = [line for line in unused if line.tokens[0] not in done]
    return used


def _is_pasted(name: str, tokens: set[str]) -> bool:
    return name in tokens or any(_is_pasted(name[len(start) :], tokens) for start in _starts(name) & tokens)


@lru_cache(maxsize=2048)
def _starts(name: str) -> frozenset[str]:
    return frozenset(name[:cut] for cut in range(1, len(name)))
