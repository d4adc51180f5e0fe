"""Prints the commands, flags and public names of whichever release of `tuner` is first on the path."""

import inspect
import json

import typer

import tuner
from tuner.cli import app


def parameters(function):
    """As `name` or `name=default`: first those that may be given by position, and then the others."""

    def spelt(one):
        plain = isinstance(one.default, str | int | float | tuple | None)
        default = "" if one.default is one.empty else f"={one.default!r}" if plain else "=..."
        return "*" * (one.kind is one.VAR_POSITIONAL) + one.name + default

    every = inspect.signature(function).parameters.values()
    return [[spelt(one) for one in every if (one.kind is one.KEYWORD_ONLY) == by_name] for by_name in (0, 1)]


def interface():
    """Each entry has two lists: what goes by position, and what goes by name."""
    found, group = {}, typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        arguments = [
            "*" * (one.nargs < 0) + one.name for one in command.params if one.param_type_name == "argument"
        ]
        options = [one for one in command.params if one.param_type_name == "option"]
        flags = [flag + "=" * (not one.is_flag) for one in options for flag in one.opts + one.secondary_opts]
        found[f"tuner {name}".strip()] = [arguments, flags]
    for name in tuner.__all__:
        value = getattr(tuner, name)
        if inspect.isclass(value) and issubclass(value, Exception):
            found[name] = [[], [f"is {base.__name__}" for base in value.__mro__[1:-3]]]
            continue
        found[name] = parameters(value)
        for member in dir(value) if inspect.isclass(value) else ():
            if member == "__call__" or not member.startswith("_"):
                held = getattr(value, member)
                found[f"{name}.{member}"] = parameters(held) if inspect.isroutine(held) else [[], []]
    return found


if __name__ == "__main__":
    print("{", ",\n".join(json.dumps(dict([item]))[1:-1] for item in interface().items()), "}", sep="\n")
