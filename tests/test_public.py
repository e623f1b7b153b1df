"""Every public name, argument and flag is in public.txt, from which no line may be taken.

After adding one, run `python -m tests.test_public`. That only ever adds lines.
"""

import inspect
from pathlib import Path
from typing import get_type_hints

import typer

import podrace
from podrace.cli import main
from podrace.extend import algorithms, envs
from podrace.unity.mlagents.flags import build_parser

LISTED = Path(__file__).with_name("public.txt")


def arguments(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name == "self":
            continue
        text = parameter.name
        if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
            text += f" at {position}"
        is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if parameter.default is parameter.empty and not is_variadic:
            text += ", required"
        yield f"{name}({text})"


def members(name, value):
    yield name
    if inspect.isfunction(value) or hasattr(value, "_fields"):
        yield from arguments(name, value)
    if inspect.isclass(value):
        ours = [base for base in value.__mro__ if base.__module__.startswith("podrace")]
        keys = {key for base in ours for key in (*vars(base), *inspect.get_annotations(base))}
        for key in sorted(key for key in keys if not key.startswith(("_", "model_"))):
            yield f"{name}.{key}"
            if inspect.isfunction(method := getattr(value, key, None)):
                yield from arguments(f"{name}.{key}", method)


def flags(name, command):
    yield name
    for parameter in command.params:
        yield from (f"{name} {flag}" for flag in parameter.opts if flag.startswith("-"))
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {word}", subcommand)


def surface():
    for module in (podrace, envs, algorithms):
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    yield from flags("podrace", typer.main.get_command(main.app))
    yield from (f"podrace-learn {flag}" for flag in build_parser()._option_string_actions)


def add_new_lines(path):
    """Append the lines that the file lacks. A line that no longer holds is kept."""
    listed = path.read_text().splitlines()
    path.write_text("".join(f"{line}\n" for line in dict.fromkeys([*listed, *surface()])))


def test_the_public_surface_is_the_listed_one():
    listed = set(LISTED.read_text().splitlines())
    actual = set(surface())
    assert not listed - actual, "Users' programs rely on these."
    assert not actual - listed, "Make these private, or list them."


def test_updating_the_list_adds_lines_and_removes_none(tmp_path):
    path = tmp_path / "public.txt"
    path.write_text("podrace.train\npodrace.was_removed\n")
    add_new_lines(path)
    lines = path.read_text().splitlines()
    assert lines[:2] == ["podrace.train", "podrace.was_removed"]
    assert sorted(lines) == sorted({*surface(), "podrace.was_removed"})


if __name__ == "__main__":
    add_new_lines(LISTED)


def test_the_public_functions_have_type_hints_that_resolve():
    functions = filter(inspect.isfunction, (getattr(podrace, name) for name in podrace.__all__))
    returns = {function.__name__: get_type_hints(function)["return"] for function in functions}
    assert returns["train"] is podrace.Run
    assert returns["load"] is podrace.Policy
