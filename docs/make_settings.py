"""Writes settings.md and podrace.schema.json from the docstrings in src/podrace/config."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from podrace.config import league, parameters, schema, signals
from podrace.config.algorithms import BUILT_IN, AlgorithmConfig
from podrace.config.json_schema import json_schema
from podrace.config.reference import Kind, Setting, is_section, settings_of
from podrace.config.values import Range, Schedule, Section
from podrace.fmu.options import FmuOptions, InputConfig
from podrace.unity.options import UnityOptions

Models = Mapping[str, type[Section]]

OPENING = """\
<!-- Written by make_settings.py, from the docstrings in src/podrace/config. -->

# Settings

Every key of a [config](config.md). One with no default is off, unless its meaning says otherwise,
and `null` makes it so again. For a list of widths, names, rules or players, one alone will do.
"""
SIGNALS = {
    "curiosity": signals.CuriosityConfig,
    "rnd": signals.RNDConfig,
    "gail": signals.GAILConfig,
}
PARTS: dict[str, tuple[str, Models]] = {
    "A schedule": ("A plain number stays constant.", {"": Schedule}),
    "A signal": ("See [curiosity and imitation](imitation.md).", SIGNALS),
    "A signal's network": ("", {"": signals.SignalNetwork}),
    "Cloning": ("See [cloning](imitation.md#cloning).", {"": signals.CloningConfig}),
    "A call": ("A name alone is its `id`.", {"": schema.Call}),
    "A player": ("A name alone is its `id`.", {"": league.PlayerConfig}),
    "A lesson": ("", {"": parameters.LessonConfig}),
    "A sampler": ("It has one of the first four.", {"": parameters.SamplerConfig}),
    "`env.kwargs` of an FMU": ("See [FMUs](simulink.md).", {"": FmuOptions}),
    "An FMU's input": ("", {"": InputConfig}),
    "`env.kwargs` of Unity": ("For a [`unity:` target](unity.md).", {"": UnityOptions}),
}
"""The tables that follow the top level's sections: each title, its remark and its models."""


def page() -> str:
    tables = [("Top level", "", {"": schema.Config}), *_sections()]
    tables += [(title, *part) for title, part in PARTS.items()]
    titles = {model: title for title, _, models in tables for model in models.values()}
    titles[AlgorithmConfig] = titles[BUILT_IN["ppo"]]
    parts = [
        "\n\n".join(filter(None, [f"## {title}", remark, _table(models, titles)]))
        for title, remark, models in tables
    ]
    return OPENING + "\n" + "\n\n".join(parts) + "\n"


def _section_of(setting: Setting) -> type[Section] | None:
    (kind,) = setting.kind.types
    kind = get_args(kind)[1] if get_origin(kind) is dict else kind
    return kind if is_section(kind) else None


def _sections() -> Iterator[tuple[str, str, Models]]:
    for it in settings_of(schema.Config):
        if model := _section_of(it):
            yield f"`{it.key}`", it.meaning, BUILT_IN if model is AlgorithmConfig else {"": model}


def _table(models: Models, titles: Mapping[type, str]) -> str:
    """Several models share a table, in which each row says which of them take the key."""
    rows: dict[tuple[str, str], dict[str, Setting]] = {}
    for name, model in models.items():
        for it in settings_of(model):
            if not (model is schema.Config and _section_of(it)):
                rows.setdefault((it.key, it.meaning), {})[name] = it
    several = len(models) > 1
    header = ["Setting", "Value", "Default", *["For"] * several, "Meaning"]
    lines = [header, ["---"] * len(header)]
    for (key, meaning), takers in sorted(rows.items(), key=lambda row: -len(row[1])):
        first = next(iter(takers.values()))
        value = _words(first.kind, titles)
        value += ", or `off`" * (first.kind.optional and first.default is not None)
        defaults = {name: it.default for name, it in takers.items()} | _suited(models, key)
        default = "required" if first.required else _defaults(defaults, varies=key != "name")
        whom = [_whom(list(takers), list(models))] * several
        lines.append([f"`{key}`", value, default, *whom, meaning.removesuffix(".")])
    return "\n".join(re.sub(" +", " ", f"| {' | '.join(line)} |") for line in lines)


def _suited(models: Models, key: str) -> dict[str, Any]:
    """The defaults that an algorithm brings to another section."""
    section = {schema.RolloutConfig: "ROLLOUT", schema.NetworkConfig: "NETWORK"}.get(models.get(""))
    brought = {name: getattr(it, section) for name, it in BUILT_IN.items() if section}
    return {name: its[key] for name, its in brought.items() if key in its}


def _whom(takers: list[str], everyone: list[str]) -> str:
    others = [name for name in everyone if name not in takers]
    if len(others) < len(takers):
        return f"not {_names(others)}" if others else "all"
    return _names(takers)


def _names(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _defaults(defaults: Mapping[str, Any], *, varies: bool) -> str:
    holders: dict[str, list[str]] = {}
    for name, default in defaults.items():
        holders.setdefault(_shown(default), []).append(name)
    usual, *others = holders
    exceptions = "; ".join(f"{_names(holders[it])}: {it}" for it in others)
    return f"{usual} ({exceptions})" if others and varies else usual


def _shown(value: Any) -> str:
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
            return f"{_shown(value['start'])} to {_shown(value['end'])}"
    return f"{value:,.10g}".replace("e-0", "e-")


def _words(kind: Kind, titles: Mapping[type, str]) -> str:
    if limits := next((mark for mark in kind.marks if isinstance(mark, Range)), None):
        return _range(limits)
    return " or ".join(_word(it, titles) for it in kind.types)


def _word(kind: Any, titles: Mapping[type, str]) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if is_section(kind):
        anchor = re.sub(r"[^\w -]", "", titles[kind].lower()).replace(" ", "-")
        return f"[{re.sub('^An? ', '', titles[kind]).replace('Cloning', 'cloning')}](#{anchor})"
    if origin is Literal:
        return _names(parts)
    if origin is dict:
        return "mapping" if parts[1] is Any else f"names to {_words(Kind.of(parts[1]), titles)}"
    if origin is tuple:
        return f"list of {_words(Kind.of(parts[0]), titles)}" if parts[-1] is ... else "pair"
    return {str: "text", bool: "Boolean", float: "number"}[kind]


def _range(limits: Range) -> str:
    text = "integer" if limits.whole else "number"
    if limits.high < 2**31 - 1:
        low = f"> {_shown(limits.low)}, up" if limits.above else _shown(limits.low)
        text += f" {low} to {_shown(limits.high)}"
    elif limits.low > -(2**31):
        text += f" {'>' if limits.above else '≥'} {_shown(limits.low)}"
    return f"`{limits.word}` or {text}" if limits.word else text


def files() -> dict[str, str]:
    return {
        "settings.md": page(),
        "podrace.schema.json": json.dumps(json_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for name, text in files().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8", newline="\n")
