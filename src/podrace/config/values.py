"""The kinds of value a setting can have. Text is converted by its field's type, not by its look."""

import math
import numbers
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, model_validator
from pydantic_core import CoreSchema, core_schema


class Section(BaseModel):
    """A frozen group of settings in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _off_is_null(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        kinds = {name: get_args(field.annotation) for name, field in cls.model_fields.items()}
        optional = {name for name, its in kinds.items() if type(None) in its and str not in its}
        return {
            key: None if key in optional and isinstance(value, str) and value == "off" else value
            for key, value in given.items()
        }


class Plain(str):
    """An unquoted YAML scalar, whose type is for its field to decide."""

    __slots__ = ()


_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*(\.(\d+(_\d+)*)?)?|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_WORDS = {"true": True, "false": False, ".inf": math.inf, "-.inf": -math.inf}
_WORDS |= {"yes": True, "no": False, "on": True, "off": False}


def _decimal(value: Any) -> Decimal | None:
    if isinstance(value, str):
        return Decimal(value.replace("_", "")) if _NUMBER.fullmatch(value) else None
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return None
    if isinstance(value, numbers.Integral):
        return Decimal(int(value))
    return Decimal(float(value)) if math.isfinite(value) else None


@dataclass(frozen=True)
class Range:
    """Annotates a number with its allowed range, which every complaint about it states."""

    low: float = -math.inf
    high: float = math.inf
    whole: bool = False
    above: bool = False
    """Whether `low` itself is excluded."""
    word: str | None = None
    """A word that may stand in place of a number."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self.convert, handler(source))

    def convert(self, value: Any) -> Any:
        if self.word is not None and isinstance(value, str) and value == self.word:
            return self.word
        number = _decimal(value)
        if (
            number is None
            or not abs(number) < (2**63 if self.whole else 1e38)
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


Count = Annotated[int, Range(1, whole=True)]
Natural = Annotated[int, Range(0, whole=True)]
Fraction = Annotated[float, Range(0, 1)]
Positive = Annotated[float, Range(0, above=True)]
NonNegative = Annotated[float, Range(0)]
Real = Annotated[float, Range()]
AutoCount = Annotated[int | Literal["auto"], Range(1, whole=True, word="auto")]


def untyped(value: Any) -> Any:
    """Convert scalars whose type no field declares, such as an env's arguments, by their look."""
    if isinstance(value, Plain):
        if _NUMBER.fullmatch(value) and math.isfinite(float(value)):
            return float(value) if set(value) & set(".eE") else int(value)
        return _WORDS.get(value.lower(), str(value))
    if type(value) is dict:
        return {untyped(key): untyped(item) for key, item in value.items()}
    return type(value)(map(untyped, value)) if type(value) in (list, tuple) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | numbers.Real) else () if value is None else value


Keywords = Annotated[dict[str, Any], BeforeValidator(lambda value: untyped(value or {}))]
OneOrMore = BeforeValidator(_listed)
Widths = Annotated[tuple[Annotated[int, Range(1, 65_536, whole=True)], ...], OneOrMore]
Activation = Literal["tanh", "relu", "silu", "elu"]
Encoder = Literal[
    "nature", "residual", "small", "simple", "nature_cnn", "match3", "fully_connected", "resnet"
]


class Schedule(Section):
    """A value that moves from `start` to `end` over the run. A plain number stays constant."""

    start: NonNegative
    """The value at step 0."""
    end: NonNegative = 0.0
    """The value at `steps`, and after."""
    shape: Literal["linear", "cosine"] = "linear"
    """The curve between them."""
    steps: Count | None = None
    """By default `stop.steps`, so raising that on a resume stretches the schedule. Under
    `max_transitions` it counts those."""

    @model_validator(mode="before")
    @classmethod
    def _constant(cls, value: Any) -> Any:
        if isinstance(value, Mapping | Schedule):
            return value
        try:
            number = Range(0).convert(value)
        except ValueError as error:
            raise ValueError(f"{error}, or a schedule such as {{start: 1e-3, end: 0}}") from None
        return {"start": number, "end": number}

    def at(self, steps: int, total_steps: int) -> float:
        done = min(1.0, steps / (self.steps or total_steps))
        if self.shape == "cosine":
            done = (1 - math.cos(math.pi * done)) / 2
        return self.start + (self.end - self.start) * done


Scheduled = Annotated[
    Schedule,
    PlainSerializer(lambda value: value.start if value.start == value.end else dict(value)),
]

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}


class Rule(NamedTuple):
    """A test of one statistic, written like `eval/mean_return >= 200`."""

    statistic: str
    comparison: str
    threshold: float

    @classmethod
    def parse(cls, text: str) -> "Rule":
        match = re.fullmatch(r"\s*([^<>]*[^<>\s])\s*(>=|<=|>|<)\s*(\S+)\s*", text)
        threshold = _decimal(match[3]) if match else None
        if match is None or threshold is None:
            raise ValueError("must be a rule such as 'mean_return >= 200', with >=, <=, > or <")
        return cls(match[1], match[2], float(threshold))

    def holds(self, statistics: Mapping[str, float]) -> bool:
        value = statistics.get(self.statistic)
        return value is not None and _COMPARISONS[self.comparison](value, self.threshold)

    def __str__(self) -> str:
        return f"{self.statistic} {self.comparison} {self.threshold:.12g}"


RuleText = Annotated[str, BeforeValidator(lambda text: str(Rule.parse(str(text))))]
