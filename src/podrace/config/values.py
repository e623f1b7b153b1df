"""The types of value that a setting can have.

Text from a file or a flag is converted to the type of its field. So `1e5` is a number in
`stop.steps`, and stays text in `name`.
"""

import math
import numbers
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    PlainSerializer,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema


class Section(BaseModel):
    """A frozen group of settings, in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    _SHORT_FORMS: ClassVar[tuple[Any, ...]] = ()
    """The types that a file may give in place of this section's mapping, for the JSON Schema."""

    @model_validator(mode="before")
    @classmethod
    def _read_off_as_none(cls, data: Any) -> Any:
        """Let the word `off` disable an optional setting, unless the setting holds text."""
        if not isinstance(data, Mapping):
            return data
        data = dict(data)
        for key, field in cls.model_fields.items():
            if isinstance(data.get(key), str) and data[key] == "off":
                types = get_args(field.annotation)
                if type(None) in types and str not in types:
                    data[key] = None
        return data


def short_forms_of(model: type[Section]) -> tuple[Any, ...]:
    """Return a section's `_SHORT_FORMS`. It is private because users subclass some sections."""
    return model._SHORT_FORMS


class PlainScalar(str):
    """The text of an unquoted YAML scalar, which has not been given a type yet."""

    __slots__ = ()


_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*(\.(\d+(_\d+)*)?)?|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_YAML_CONSTANTS = {
    "true": True,
    "yes": True,
    "on": True,
    "false": False,
    "no": False,
    "off": False,
    ".inf": math.inf,
    "-.inf": -math.inf,
}


def _to_decimal(value: Any) -> Decimal | None:
    """Return a finite number, or the text of one, exactly. Return None for anything else."""
    if isinstance(value, str):
        return Decimal(value.replace("_", "")) if _NUMBER.fullmatch(value) else None
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return None
    if isinstance(value, numbers.Integral):
        return Decimal(int(value))
    return Decimal(float(value)) if math.isfinite(value) else None


@dataclass(frozen=True)
class Range:
    """The annotation of a numeric setting: it converts the value and checks its bounds.

    Every error about the value states the allowed range.
    """

    low: float = -math.inf
    high: float = math.inf
    whole: bool = False
    """Whether the number must be an integer."""
    above: bool = False
    """Whether `low` itself is excluded."""
    word: str | None = None
    """A word that is allowed in place of a number, such as `auto`."""

    def convert(self, value: Any) -> Any:
        """Return `value` as an int, a float or the allowed word, or raise ValueError."""
        if self.word is not None and isinstance(value, str) and value == self.word:
            return self.word
        number = _to_decimal(value)
        largest = 2**63 if self.whole else 1e38
        if number is not None and number.is_finite() and largest <= number <= self.high:
            raise ValueError(f"must be below {largest:.2g}")
        if (
            number is None
            or not abs(number) < largest
            or not self.low <= float(number) <= self.high
            or (self.above and float(number) == self.low)
            or (self.whole and number != int(number))
        ):
            raise ValueError(f"must be {self}")
        return int(number) if self.whole else float(number)

    def __str__(self) -> str:
        text = "a whole number" if self.whole else "a number"
        if self.high < math.inf:
            text += f" from {self.low:,.10g} to {self.high:,.10g}"
        elif self.low > -math.inf:
            text += f" above {self.low:g}" if self.above else f" of {self.low:g} or more"
        return text if self.word is None else f"{self.word!r} or {text}"

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self.convert, handler(source))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        # Other YAML readers take `1e6` or `1_000` for text, so such text is allowed too.
        number: dict[str, Any] = {
            "type": ["integer" if self.whole else "number", "string"],
            "pattern": r"^[-+]?[0-9._]+([eE][-+]?[0-9]+)?$",
        }
        if self.low > -math.inf:
            number["exclusiveMinimum" if self.above else "minimum"] = self.low
        if self.high < math.inf:
            number["maximum"] = self.high
        return number if self.word is None else {"anyOf": [number, {"const": self.word}]}


Count = Annotated[int, Range(1, whole=True)]
Natural = Annotated[int, Range(0, whole=True)]
Fraction = Annotated[float, Range(0, 1)]
Positive = Annotated[float, Range(0, above=True)]
NonNegative = Annotated[float, Range(0)]
Real = Annotated[float, Range()]
AutoCount = Annotated[int | Literal["auto"], Range(1, whole=True, word="auto")]


def infer_types(value: Any) -> Any:
    """Convert each unquoted scalar in `value` to the number or Boolean that it looks like.

    This is for values whose type no field declares, such as an env's arguments.
    """
    if isinstance(value, PlainScalar):
        if _NUMBER.fullmatch(value) and math.isfinite(float(value)):
            return float(value) if set(value) & set(".eE") else int(value)
        return _YAML_CONSTANTS.get(value.lower(), str(value))
    if type(value) is dict:
        return {infer_types(key): infer_types(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(infer_types, value))
    return value


def _as_sequence(value: Any) -> Any:
    if value is None:
        return ()
    return [value] if isinstance(value, str | numbers.Real) else value


class _SequenceValidator(BeforeValidator):
    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        array = handler(schema)
        return {"anyOf": [array, array["items"], {"type": "null"}]}


OneOrMore = _SequenceValidator(_as_sequence)
"""The annotation of a tuple that may also be written as a single item, or be left empty."""
Keywords = Annotated[dict[str, Any], BeforeValidator(lambda value: infer_types(value or {}))]
Widths = Annotated[tuple[Annotated[int, Range(1, 65_536, whole=True)], ...], OneOrMore]
Activation = Literal["tanh", "relu", "silu", "elu"]
Encoder = Literal[
    "nature", "residual", "small", "simple", "nature_cnn", "match3", "fully_connected", "resnet"
]


class Schedule(Section):
    """A value that moves from `start` to `end` over the run. A plain number stays constant."""

    _SHORT_FORMS: ClassVar = (NonNegative,)

    start: NonNegative
    """The value at step 0."""
    end: NonNegative = 0.0
    """The value at `steps`, and after."""
    shape: Literal["linear", "cosine"] = "linear"
    """The curve from `start` to `end`."""
    steps: Count | None = None
    """The step at which the value reaches `end`. The default is `stop.steps`, so raising that on a
    resume stretches the schedule. If `max_transitions` is set, the steps are the role's
    transitions."""
    from_step: Natural = 0
    """The step at which the value leaves `start`. `steps` counts from there."""

    @model_validator(mode="before")
    @classmethod
    def _expand_constant(cls, value: Any) -> Any:
        if isinstance(value, Mapping | Schedule):
            return value
        try:
            number = Range(0).convert(value)
        except ValueError as error:
            raise ValueError(f"{error}, or a schedule such as {{start: 1e-3, end: 0}}") from None
        return {"start": number, "end": number}

    def at(self, steps: int, total_steps: int) -> float:
        """Return the value after `steps` steps of a run that has `total_steps`."""
        progress = min(1.0, max(0, steps - self.from_step) / (self.steps or total_steps))
        if self.shape == "cosine":
            progress = (1 - math.cos(math.pi * progress)) / 2
        return self.start + (self.end - self.start) * progress

    def to_data(self) -> float | dict[str, Any]:
        """Return the schedule as a file holds it: a constant is a plain number."""
        if self.start == self.end:
            return self.start
        return {name: value for name, value in self if value or name != "from_step"}


Scheduled = Annotated[Schedule, PlainSerializer(lambda schedule: schedule.to_data())]

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}


class Rule(NamedTuple):
    """A condition on one statistic, written like `eval/mean_return >= 200`."""

    statistic: str
    comparison: str
    threshold: float

    @classmethod
    def parse(cls, text: str) -> "Rule":
        match = re.fullmatch(r"\s*([^<>]*[^<>\s])\s*(>=|<=|>|<)\s*(\S+)\s*", text)
        threshold = _to_decimal(match[3]) if match else None
        if match is None or threshold is None:
            raise ValueError("must be a rule such as 'mean_return >= 200', with >=, <=, > or <")
        return cls(statistic=match[1], comparison=match[2], threshold=float(threshold))

    def holds(self, statistics: Mapping[str, float]) -> bool:
        """Return whether the condition is met. It is not met while the statistic is missing."""
        value = statistics.get(self.statistic)
        return value is not None and _COMPARISONS[self.comparison](value, self.threshold)

    def __str__(self) -> str:
        return f"{self.statistic} {self.comparison} {self.threshold:.12g}"


RuleText = Annotated[str, BeforeValidator(lambda text: str(Rule.parse(str(text))))]
