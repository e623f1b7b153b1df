"""The JSON Schema of a config file, for editors.

It describes files as people write them, which Pydantic's own would not: short forms are spelt out
before Pydantic sees them, and other YAML readers take `1e6` or `1_000` for text and `off` for
either text or false.
"""

import math
import re
from typing import Any, Literal, get_args, get_origin

from podrace.config.algorithms import BUILT_IN, AlgorithmConfig
from podrace.config.layers import MLAGENTS_KEYS, SECTIONS
from podrace.config.league import PlayerConfig, SelfPlayConfig
from podrace.config.parameters import ParameterConfig, SamplerConfig
from podrace.config.reference import Kind, is_section, settings_of
from podrace.config.schema import AlarmsConfig, Call, Config, EnvConfig, LayoutConfig, RoleConfig
from podrace.config.signals import CloningConfig, CuriosityConfig, GAILConfig, RNDConfig
from podrace.config.values import (
    Count,
    NonNegative,
    OneOrMore,
    Range,
    Real,
    Schedule,
    Section,
)
from podrace.fmu.options import FMU, FmuOptions, InputConfig
from podrace.unity.options import UNITY, UnityOptions

Schema = dict[str, Any]

_NUMBER = r"^[-+]?[0-9._]+([eE][-+]?[0-9]+)?$"
_TEXT: Schema = {"type": ["string", "number"]}
_EMPTY: Schema = {"type": "null"}
_FALSE: Schema = {"const": False, "doNotSuggest": True}
_SHORT_FORMS: dict[type[Section], Any] = {
    Call: str,
    EnvConfig: str,
    PlayerConfig: str,
    GAILConfig: str,
    CloningConfig: str,
    CuriosityConfig: bool,
    RNDConfig: bool,
    Schedule: NonNegative,
    SamplerConfig: Real,
    ParameterConfig: SamplerConfig,
    InputConfig: tuple[Real, Real] | None,
    RoleConfig: type(None),
}
"""What may be written in place of a section."""
_OTHER_FORMS: dict[tuple[type[Section], str], Any] = {
    (LayoutConfig, "cluster"): bool,
    (SelfPlayConfig, "turn_steps"): Count,
    (SelfPlayConfig, "opponents"): Literal["prioritized"],
    (InputConfig, "values"): tuple[bool, ...],
    (FmuOptions, "inputs"): str | tuple[str, ...],
}
"""And what a setting's own validator takes beside its type."""
_KWARGS: dict[str, type[Section]] = {
    f"^{UNITY}": UnityOptions,
    rf"^{FMU}|\.[fF][mM][uU]$": FmuOptions,
}


def json_schema() -> Schema:
    """Any key may be left out, as a recipe or a flag can supply it."""
    writer = _Writer()
    root = writer.mapping(Config)
    root["properties"] |= {
        key: {"description": "As in ML-Agents."} for key in sorted(MLAGENTS_KEYS)
    }
    root["allOf"] = [writer.unnamed_algorithms(name) for name in BUILT_IN]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "podrace settings",
        **root,
        "definitions": dict(sorted(writer.definitions.items())),
    }


class _Writer:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {
            "Off": {"anyOf": [{"enum": ["off", None]}, _FALSE]},
            "Switch": {"type": ["boolean", "string"], "pattern": "^([Oo]n|[Oo]ff|[Yy]es|[Nn]o)$"},
        }

    def mapping(self, model: type[Section]) -> Schema:
        properties = {}
        for it in settings_of(model):
            forms = self._forms(it.kind)
            if (model, it.key) in _OTHER_FORMS:
                forms += self._forms(Kind.of(_OTHER_FORMS[model, it.key]))
            forms += [_FALSE] * (model is AlarmsConfig)
            forms += [_EMPTY] * (model is Config and it.key in SECTIONS)
            properties[it.key] = {
                "description": re.sub(r"\[([^]]*)]\([^)]*\)", r"\1", it.meaning),
                **({} if it.default is None else {"default": it.default}),
                **_any_of(forms),
            }
        return {"type": "object", "properties": properties, "additionalProperties": False}

    def unnamed_algorithms(self, name: str) -> Schema:
        """A role that names no algorithm has the top level's, which by default is PPO."""
        own = _at("algorithm", {"if": _named(), "else": self._keys_of(name)})
        then = _at("roles", {"additionalProperties": own})
        chosen = _at("algorithm", {"anyOf": [{"const": name}, _named(const=name)]})
        chosen["required"] = ["algorithm"]
        if name != "ppo":
            return {"if": chosen, "then": then}
        unnamed = _at("algorithm", {"not": {"anyOf": [{"type": "string"}, _named()]}})
        then["properties"] |= own["properties"]
        return {"if": {"anyOf": [chosen, unnamed]}, "then": then}

    def _forms(self, kind: Kind) -> list[Schema]:
        if limits := next((mark for mark in kind.marks if isinstance(mark, Range)), None):
            forms = [_number(limits), *[{"const": limits.word}] * bool(limits.word)]
        else:
            forms = [self._form(it) for it in kind.types]
        if OneOrMore in kind.marks:
            forms += [forms[0]["items"], _EMPTY]
        return forms + [_reference("Off")] * kind.optional

    def _form(self, kind: Any) -> Schema:
        origin, parts = get_origin(kind), get_args(kind)
        if is_section(kind):
            return self._section(kind)
        if origin is Literal:
            return {"enum": list(parts)}
        if origin is dict:
            values = parts[1] is Any or self._value(parts[1])
            return {"type": ["object", "null"], "additionalProperties": values}
        if origin is tuple and parts[-1] is ...:
            return {"type": "array", "items": self._value(parts[0])}
        if origin is tuple:
            items = [self._value(part) for part in parts]
            return {"type": "array", "items": items, "minItems": len(items), "maxItems": len(items)}
        return {str: _TEXT, bool: _reference("Switch"), float: _number(Range())}[kind]

    def _value(self, annotation: Any) -> Schema:
        return _any_of(self._forms(Kind.of(annotation)))

    def _section(self, model: type[Section]) -> Schema:
        name = model.__name__.removesuffix("Config")
        if name not in self.definitions:
            whole = self._algorithm() if model is AlgorithmConfig else self.mapping(model)
            if model is EnvConfig:
                whole["allOf"] = [
                    {
                        "if": _at("id", {"type": "string", "pattern": ids}) | {"required": ["id"]},
                        "then": _at("kwargs", _any_of([self._section(options), _EMPTY])),
                    }
                    for ids, options in _KWARGS.items()
                ]
            short = self._forms(Kind.of(_SHORT_FORMS[model])) if model in _SHORT_FORMS else []
            self.definitions[name] = _any_of([whole, *short])
        return _reference(name)

    def _algorithm(self) -> Schema:
        """A user's own algorithm has keys that only its class knows."""
        name = {"anyOf": [{"enum": list(BUILT_IN)}, {"type": "string", "pattern": ".:."}]}
        whole: Schema = self.mapping(AlgorithmConfig) | {"additionalProperties": True}
        whole["properties"]["name"] |= name
        whole["allOf"] = [{"if": _named(const=it), "then": self._keys_of(it)} for it in BUILT_IN]
        return {"anyOf": [whole, name]}

    def _keys_of(self, algorithm: str) -> Schema:
        return {"if": {"type": "object"}, "then": self._section(BUILT_IN[algorithm])}


def _number(limits: Range) -> Schema:
    bounds = {"exclusiveMinimum" if limits.above else "minimum": limits.low, "maximum": limits.high}
    return {
        "type": ["integer" if limits.whole else "number", "string"],
        "pattern": _NUMBER,
        **{name: bound for name, bound in bounds.items() if math.isfinite(bound)},
    }


def _any_of(forms: list[Schema]) -> Schema:
    """Whatever stands beside a bare reference is ignored."""
    return forms[0] if len(forms) == 1 and "$ref" not in forms[0] else {"anyOf": forms}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _at(key: str, schema: Schema) -> Schema:
    return {"properties": {key: schema}}


def _named(**name: str) -> Schema:
    return {"type": "object", "required": ["name"], **_at("name", name)}
