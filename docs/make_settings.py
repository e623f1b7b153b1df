"""Writes settings.md and podrace.schema.json from the docstrings in src/podrace/config."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from podrace.config import league, parameters, schema, signals
from podrace.config.algorithms import ALGORITHMS, AlgorithmConfig
from podrace.config.json_schema import descriptions_of, json_schema
from podrace.config.values import Range, Schedule, Section
from podrace.fmu import signal_options
from podrace.fmu.options import FmuOptions, InputConfig
from podrace.godot.options import GodotOptions
from podrace.unity.options import UnityOptions


class Table(NamedTuple):
    """One section of the page."""

    title: str
    models: Mapping[str, type[Section]]
    """Several models may share a table. Each row then names those that have the setting."""
    remark: str = ""


OPENING = """\
<!-- Written by make_settings.py, from the docstrings in src/podrace/config. -->

# Settings

This page lists every key of a [config](config.md). A setting with no default is off, unless its
meaning says otherwise, and `null` turns it off again. In place of a list of widths, names, rules or
players, you may write a single one.
"""
SIGNALS = {
    "curiosity": signals.CuriosityConfig,
    "rnd": signals.RNDConfig,
    "gail": signals.GAILConfig,
}
ALGORITHM_MODELS = {name: algorithm.settings for name, algorithm in ALGORITHMS.items()}
NESTED_TABLES = [
    Table("A schedule", {"": Schedule}, "A plain number stays constant."),
    Table("A signal", SIGNALS, "See [curiosity and imitation](imitation.md)."),
    Table("A signal's network", {"": signals.SignalNetwork}),
    Table("Cloning", {"": signals.CloningConfig}, "See [cloning](imitation.md#cloning)."),
    Table("A call", {"": schema.Call}, "A name alone is short for `{id: NAME}`."),
    Table("A player", {"": league.PlayerConfig}, "A name alone is short for `{id: NAME}`."),
    Table("A lesson", {"": parameters.LessonConfig}),
    Table("A sampler", {"": parameters.SamplerConfig}, "Give exactly one of the first four."),
    Table("`eval.env`", {"": schema.EvalEnvConfig}, "A name alone is short for `{id: NAME}`."),
    Table("`env.kwargs` of an FMU", {"": FmuOptions}, "See [FMUs](simulink.md)."),
    Table("An FMU's input", {"": InputConfig}),
    Table("An FMU's signal", {"": signal_options.SignalConfig}, "Give exactly one."),
    Table("A step", {"": signal_options.StepConfig}),
    Table("A ramp", {"": signal_options.RampConfig}),
    Table("Regular steps", {"": signal_options.StepsConfig}),
    Table("A CSV file's column", {"": signal_options.CsvConfig}),
    Table("`env.kwargs` of Unity", {"": UnityOptions}, "For a [`unity:` target](unity.md)."),
    Table("`env.kwargs` of Godot", {"": GodotOptions}, "For a [`godot:` target](godot.md)."),
]
"""The tables that follow those of the top level's sections."""


def page() -> str:
    """Return the text of settings.md."""
    tables = [Table("Top level", {"": schema.Config}), *_section_tables(), *NESTED_TABLES]
    titles = {model: table.title for table in tables for model in table.models.values()}
    titles[AlgorithmConfig] = "`algorithm`"
    parts = []
    for table in tables:
        parts += [f"## {table.title}", table.remark, _format_table(table.models, titles)]
    return OPENING + "\n" + "\n\n".join(filter(None, parts)) + "\n"


def _section_tables() -> Iterator[Table]:
    descriptions = descriptions_of(schema.Config)
    for key, field in schema.Config.model_fields.items():
        if model := _section_of(field):
            models = ALGORITHM_MODELS if model is AlgorithmConfig else {"": model}
            yield Table(f"`{key}`", models, remark=descriptions[key])


def _section_of(field: FieldInfo) -> type[Section] | None:
    """Return the model of a top-level field that holds a section, or a mapping of sections."""
    (held,) = _alternatives(field.annotation)
    if get_origin(held) is dict:
        held = get_args(held)[1]
    return held if _is_section(held) else None


def _is_section(annotation: Any) -> bool:
    is_class = get_origin(annotation) is None and isinstance(annotation, type)
    return is_class and issubclass(annotation, Section)


def _alternatives(annotation: Any) -> list[Any]:
    """Return the types that a file can give for an annotation. A number's is its `Range`."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        ranges = [mark for mark in arguments[1:] if isinstance(mark, Range)]
        return ranges or _alternatives(arguments[0])
    if origin in (Union, UnionType):
        return [option for argument in arguments for option in _alternatives(argument)]
    return [] if annotation is NoneType or origin is Callable else [annotation]


def _format_table(models: Mapping[str, type[Section]], titles: Mapping[type, str]) -> str:
    rows: dict[tuple[str, str], dict[str, FieldInfo]] = {}
    for name, model in models.items():
        descriptions = descriptions_of(model)
        for key, field in model.model_fields.items():
            if not (model is schema.Config and _section_of(field)):
                rows.setdefault((key, descriptions[key]), {})[name] = field
    header = ["Setting", "Value", "Default", "For", "Meaning"]
    if len(models) == 1:
        header.remove("For")
    lines = [header, ["---"] * len(header)]
    for (key, description), fields in sorted(rows.items(), key=lambda row: -len(row[1])):
        field = next(iter(fields.values()))
        value = _describe_type(field.rebuild_annotation(), titles)
        if NoneType in get_args(field.annotation) and _default_of(field) is not None:
            value += ", or `off`"
        cells = {
            "Setting": f"`{key}`",
            "Value": value,
            "Default": "required" if field.is_required() else _format_defaults(key, fields, models),
            "For": _format_users(list(fields), list(models)),
            "Meaning": description.removesuffix("."),
        }
        lines.append([cells[column] for column in header])
    return "\n".join(re.sub(" +", " ", f"| {' | '.join(line)} |") for line in lines)


def _default_of(field: FieldInfo) -> Any:
    """Return a default as plain data, or None if there is none or it is a whole section."""
    if field.is_required() or field.default_factory or field.default is None:
        return None
    return TypeAdapter(field.rebuild_annotation()).dump_python(field.default, mode="json")


def _format_defaults(
    key: str, fields: Mapping[str, FieldInfo], models: Mapping[str, type[Section]]
) -> str:
    """Give the usual default, and in brackets those of the models or algorithms that differ."""
    defaults = {name: _default_of(field) for name, field in fields.items()}
    for name, algorithm in ALGORITHM_MODELS.items():
        overrides = {
            schema.RolloutConfig: algorithm.ROLLOUT,
            schema.NetworkConfig: algorithm.NETWORK,
        }.get(models.get(""), {})
        if key in overrides:
            defaults[name] = overrides[key]
    names_by_default: dict[str, list[str]] = {}
    for name, default in defaults.items():
        names_by_default.setdefault(_format_value(default), []).append(name)
    usual, *others = names_by_default
    if not others or key == "name":  # Each algorithm's default name is its own.
        return usual
    exceptions = "; ".join(f"{_as_code(names_by_default[other])}: {other}" for other in others)
    return f"{usual} ({exceptions})"


def _format_users(users: list[str], everyone: list[str]) -> str:
    """Name the models that have a setting, or those that lack it if they are fewer."""
    others = [name for name in everyone if name not in users]
    if len(others) < len(users):
        return f"not {_as_code(others)}" if others else "all"
    return _as_code(users)


def _as_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _format_value(value: Any) -> str:
    match value:
        case None | []:
            return ""
        case bool():
            return str(value).lower()
        case str():
            return f"`{value}`"
        case list():
            return f"`[{', '.join(map(str, value))}]`"
        case dict():
            return f"{_format_value(value['start'])} to {_format_value(value['end'])}"
    return f"{value:,.10g}".replace("e-0", "e-")


def _describe_type(annotation: Any, titles: Mapping[type, str]) -> str:
    return " or ".join(_describe_option(option, titles) for option in _alternatives(annotation))


def _describe_option(option: Any, titles: Mapping[type, str]) -> str:
    origin = get_origin(option)
    arguments = get_args(option)
    if isinstance(option, Range):
        return _describe_range(option)
    if _is_section(option):
        anchor = re.sub(r"[^\w -]", "", titles[option].lower()).replace(" ", "-")
        return f"[{re.sub('^An? ', '', titles[option]).replace('Cloning', 'cloning')}](#{anchor})"
    if origin is Literal:
        return _as_code(arguments)
    if origin is dict:
        values = arguments[1]
        return "mapping" if values is Any else f"names to {_describe_type(values, titles)}"
    if origin is tuple:
        is_list = arguments[-1] is ...
        return f"list of {_describe_type(arguments[0], titles)}" if is_list else "pair"
    return {str: "text", bool: "Boolean", float: "number"}[option]


def _describe_range(limits: Range) -> str:
    """Leave out a bound that only keeps the number within 32 bits."""
    text = "integer" if limits.whole else "number"
    low = _format_value(limits.low)
    if limits.high < 2**31 - 1:
        high = _format_value(limits.high)
        text += f" > {low}, up to {high}" if limits.above else f" {low} to {high}"
    elif limits.low > -(2**31):
        text += f" > {low}" if limits.above else f" ≥ {low}"
    return f"`{limits.word}` or {text}" if limits.word else text


def files() -> dict[str, str]:
    """Return the text of each generated file, by its name in docs/."""
    return {
        "settings.md": page(),
        "podrace.schema.json": json.dumps(json_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for name, text in files().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8", newline="\n")
