"""The JSON Schema of a config file, for editors. No training run imports this.

Pydantic generates it from the sections. This module adds only what Pydantic cannot know: how other
YAML readers see a file, which keys depend on the algorithm or the env, and the descriptions. A
section declares its short forms in `_SHORT_FORMS`, and a validator in `json_schema_input_type`.
"""

import ast
import inspect
import re
import textwrap
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from podrace.config import targets
from podrace.config.algorithms import ALGORITHMS, AlgorithmConfig
from podrace.config.normalize import SECTIONS_THAT_MAY_BE_EMPTY
from podrace.config.schema import DEFAULT_ALGORITHM, Config, EnvConfig
from podrace.config.values import Real, Schedule, Section, short_forms_of

_EMPTY = {"type": "null"}
_OFF_AS_FALSE = {"const": False, "doNotSuggest": True}
"""A YAML 1.1 reader takes the word `off` for false. A YAML 1.2 reader keeps it as text."""


def json_schema() -> JsonSchemaValue:
    """Return the schema in draft 7, which editors support best."""
    schema = Config.model_json_schema(
        ref_template="#/definitions/{model}", schema_generator=_ConfigFileSchema
    )
    schema["definitions"] = dict(sorted(schema.pop("$defs").items()))
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "podrace settings",
        **schema,
    }


def descriptions_of(model: type[Section]) -> dict[str, str]:
    """Return the docstring of each setting, as Markdown whose links start from docs/.

    A setting that only changes an inherited default keeps the inherited docstring.
    """
    descriptions: dict[str, str] = {}
    for base in reversed(model.__mro__):
        if issubclass(base, Section):
            descriptions |= _attribute_docstrings(base)
    return descriptions


@cache
def _attribute_docstrings(model: type) -> dict[str, str]:
    """Pydantic's `use_attribute_docstrings` would parse the source at the start of every run."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    assert isinstance(definition, ast.ClassDef)
    docstrings = {}
    for statements in pairwise(definition.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                docstrings[key] = " ".join(text.split())
    return docstrings


class _ConfigFileSchema(GenerateJsonSchema):
    """Describes a file as people write it, and as an editor's YAML reader then sees it."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return {"type": ["string", "number"]}  # `name: 1e5` is text to podrace.

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return {"type": ["boolean", "string"], "pattern": "^([Oo]n|[Oo]ff|[Yy]es|[Nn]o)$"}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return self._schema_of(Real)

    def none_schema(self, schema: core_schema.NoneSchema) -> JsonSchemaValue:
        return {"anyOf": [{"enum": ["off", None]}, _OFF_AS_FALSE]}

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        forms = [self.generate_inner(schema["schema"]), self._schema_of(None)]
        return self.get_union_of_schemas(forms)

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        words = super().literal_schema(schema)
        return {"anyOf": [words, _OFF_AS_FALSE]} if "off" in schema["expected"] else words

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        return super().dict_schema(schema) | {"type": ["object", "null"]}

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        array = super().tuple_schema(schema)
        if "prefixItems" in array:  # Draft 7 has another name for it.
            array["items"] = array.pop("prefixItems")
        else:
            array.pop("minItems", None)  # A list that is still empty is not marked as a mistake.
        return array

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        model: type[Section] = schema["cls"]
        properties = super().model_schema(schema)["properties"]
        # No key is required, because a recipe or a flag may supply it.
        mapping = {"type": "object", "properties": properties, "additionalProperties": False}
        forms = [mapping, *map(self._schema_of, short_forms_of(model))]
        if model is Config:
            self._extend_top_level(mapping)
        elif model is EnvConfig:
            mapping["allOf"] = self._env_kwargs_rules()
        elif model is AlgorithmConfig:
            forms = self._algorithm_forms(mapping)
        for key, description in descriptions_of(model).items():
            if key in properties:
                properties[key] = _described(properties[key], description)
        return self.get_union_of_schemas(forms)

    def encode_default(self, default: Any) -> Any:
        is_schedule = isinstance(default, Schedule)
        return super().encode_default(default.to_data() if is_schedule else default)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def normalize_name(self, name: str) -> str:
        return super().normalize_name(name).removesuffix("Config")

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def _schema_of(self, annotation: Any) -> JsonSchemaValue:
        adapter = TypeAdapter(annotation)
        adapter.rebuild()  # A section puts off building its schema until first use.
        return self.generate_inner(adapter.core_schema)

    def _extend_top_level(self, mapping: JsonSchemaValue) -> None:
        properties = mapping["properties"]
        for key in SECTIONS_THAT_MAY_BE_EMPTY:
            properties[key] = self.get_union_of_schemas([properties[key], _EMPTY])
        for config_format in targets.CONFIG_FORMATS:
            for key in sorted(config_format.keys):
                properties[key] = {"description": f"As in {config_format.name}."}
        mapping["allOf"] = [self._inherited_algorithm_rule(name) for name in ALGORITHMS]

    def _env_kwargs_rules(self) -> list[JsonSchemaValue]:
        """Check `env.kwargs` for each kind of target that has a model of them."""
        rules = []
        for kind in targets.KINDS:
            if kind.options:
                has_id = _at("id", {"type": "string", "pattern": kind.pattern}, required=True)
                options = {"anyOf": [self._schema_of(kind.options.load()), _EMPTY]}
                rules.append({"if": has_id, "then": _at("kwargs", options)})
        return rules

    def _algorithm_forms(self, mapping: JsonSchemaValue) -> list[JsonSchemaValue]:
        """Allow a mapping or a name. A user's own algorithm may have any keys."""
        names = {"anyOf": [{"enum": list(ALGORITHMS)}, {"type": "string", "pattern": ".:."}]}
        mapping["properties"]["name"] |= names
        mapping["additionalProperties"] = True
        mapping["allOf"] = [
            {"if": _has_name(name), "then": self._algorithm_keys(name)} for name in ALGORITHMS
        ]
        return [mapping, names]

    def _inherited_algorithm_rule(self, name: str) -> JsonSchemaValue:
        """If the top level's algorithm is `name`, check each section that names none as that."""
        unless_named = _at("algorithm", {"if": _has_name(), "else": self._algorithm_keys(name)})
        in_roles = _at("roles", {"additionalProperties": unless_named})
        is_chosen = _at("algorithm", {"anyOf": [{"const": name}, _has_name(name)]}, required=True)
        if name != DEFAULT_ALGORITHM:
            return {"if": is_chosen, "then": in_roles}
        none_is_chosen = _at("algorithm", {"not": {"anyOf": [{"type": "string"}, _has_name()]}})
        return {
            "if": {"anyOf": [is_chosen, none_is_chosen]},
            "then": {"properties": in_roles["properties"] | unless_named["properties"]},
        }

    def _algorithm_keys(self, name: str) -> JsonSchemaValue:
        return {"if": {"type": "object"}, "then": self._schema_of(ALGORITHMS[name].settings)}


def _described(setting: JsonSchemaValue, markdown: str) -> JsonSchemaValue:
    """Add a setting's description, without its links. A default of None is not shown."""
    described = {"description": re.sub(r"\[([^]]*)]\([^)]*\)", r"\1", markdown), **setting}
    if described.get("default") is None:
        described.pop("default", None)
    if "$ref" in described:  # Draft 7 ignores whatever stands beside a reference.
        described["anyOf"] = [{"$ref": described.pop("$ref")}]
    return described


def _at(key: str, schema: JsonSchemaValue, *, required: bool = False) -> JsonSchemaValue:
    """Apply `schema` to the value under `key`."""
    rule: JsonSchemaValue = {"properties": {key: schema}}
    return rule | {"required": [key]} if required else rule


def _has_name(name: str | None = None) -> JsonSchemaValue:
    """Match a mapping that has this `name`, or any name."""
    return {"type": "object", **_at("name", {"const": name} if name else {}, required=True)}
