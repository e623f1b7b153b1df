"""Every public name, argument and flag is in public.txt, from which no line may be taken.

After adding one, run: python -m tests.test_public
"""

import inspect
from pathlib import Path

import typer

import podrace
from podrace.cli import main
from podrace.extend import algorithms, envs
from podrace.unity.mlagents.flags import parser

LISTED = Path(__file__).with_name("public.txt")


def arguments(name, function):
    for place, it in enumerate(inspect.signature(function).parameters.values()):
        where = "" if it.kind in (it.KEYWORD_ONLY, it.VAR_KEYWORD) else f" at {place}"
        required = it.default is it.empty and it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)
        if it.name != "self":
            yield f"{name}({it.name}{where}{', required' * required})"


def members(name, value):
    yield name
    if inspect.isfunction(value) or hasattr(value, "_fields"):
        yield from arguments(name, value)
    if inspect.isclass(value):
        ours = [it for it in value.__mro__ if it.__module__.startswith("podrace")]
        own = {key for it in ours for key in (*vars(it), *inspect.get_annotations(it))}
        for key in sorted(key for key in own if not key.startswith(("_", "model_"))):
            yield f"{name}.{key}"
            if inspect.isfunction(method := getattr(value, key, None)):
                yield from arguments(f"{name}.{key}", method)


def flags(name, command):
    yield name
    yield from (f"{name} {flag}" for it in command.params for flag in it.opts if flag[0] == "-")
    for word, below in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {word}", below)


def surface():
    for module in (podrace, envs, algorithms):
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    yield from flags("podrace", typer.main.get_command(main.app))
    yield from (f"podrace-learn {it}" for it in parser()._option_string_actions)


def test_the_public_surface_is_the_listed_one():
    listed, found = set(LISTED.read_text().splitlines()), set(surface())
    assert not listed - found, "Users' programs rely on these."
    assert not found - listed, "Make these private, or list them."


if __name__ == "__main__":
    LISTED.write_text("".join(f"{line}\n" for line in surface()))
