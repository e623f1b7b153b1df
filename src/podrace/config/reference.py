"""What each setting means and may hold, read from the schema. No run imports this."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterable
from functools import cache
from itertools import pairwise
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from podrace.config.values import Section


class Kind(NamedTuple):
    """An annotation, without None and without the functions that only Python can give."""

    types: tuple[Any, ...]
    marks: tuple[Any, ...]
    """What `Annotated` adds, such as a `Range`."""
    optional: bool

    @classmethod
    def of(cls, annotation: Any, marks: Iterable[Any] = ()) -> "Kind":
        origin, parts = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            return cls.of(parts[0], (*parts[1:], *marks))
        if origin not in (Union, UnionType):
            writable = annotation is not NoneType and origin is not Callable
            return cls((annotation,) * writable, tuple(marks), annotation is NoneType)
        types, inner, optional = zip(*map(cls.of, parts), strict=True)
        return cls(sum(types, ()), sum(inner, tuple(marks)), any(optional))


class Setting(NamedTuple):
    key: str
    kind: Kind
    required: bool
    default: Any
    """As plain data. None also stands for a default that is made, such as a section."""
    meaning: str
    """In Markdown, with links that start from docs/."""


def settings_of(model: type[Section]) -> list[Setting]:
    """A setting that only changes an inherited default keeps the inherited meaning."""
    meanings: dict[str, str] = {}
    for base in reversed(model.__mro__):
        meanings |= _docstrings(base) if issubclass(base, Section) else {}
    return [
        Setting(
            key,
            Kind.of(field.annotation, field.metadata),
            field.is_required(),
            _default(field),
            meanings.get(key, ""),
        )
        for key, field in model.model_fields.items()
    ]


def is_section(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Section)


def _default(field: FieldInfo) -> Any:
    if field.is_required() or field.default_factory or field.default is None:
        return None
    whole: Any = Annotated[field.annotation, *field.metadata, None]
    return TypeAdapter(whole).dump_python(field.default, mode="json")


@cache
def _docstrings(model: type) -> dict[str, str]:
    """Pydantic's `use_attribute_docstrings` would parse the source at the start of every run."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                found[key] = " ".join(text.split())
    return found
