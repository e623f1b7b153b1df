"""The settings of the signals: set points, loads and other values that the agent does not set."""

from collections.abc import Callable, Mapping
from os import PathLike, fspath
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator

from podrace.config.parameters import SamplerConfig
from podrace.config.values import Positive, Section

_DISTRIBUTIONS = frozenset({"uniform", "normal", "ranges"})


def _zero() -> SamplerConfig:
    return SamplerConfig(constant=0.0)


def _to_text(value: Any) -> Any:
    """A path may be an object, and a column's name may look like a number."""
    if isinstance(value, PathLike):
        return fspath(value)
    return str(value) if type(value) in (int, float) else value


def _validate_function(value: Any) -> Any:
    if value is None or callable(value) or (isinstance(value, str) and ":" in value):
        return value
    raise ValueError("must be file.py:function")


def is_csv_name(value: Any) -> bool:
    return isinstance(value, str | PathLike) and fspath(value).lower().endswith(".csv")


_Text = Annotated[str, BeforeValidator(_to_text)]


class StepConfig(Section):
    time: SamplerConfig
    """The time of the step."""
    before: SamplerConfig = Field(default_factory=_zero)
    """The value before that time. The default is 0."""
    after: SamplerConfig
    """The value from that time on."""


class RampConfig(Section):
    time: SamplerConfig
    """The time at which the ramp begins."""
    duration: SamplerConfig
    """The seconds that it takes."""
    before: SamplerConfig = Field(default_factory=_zero)
    """The value before the ramp. The default is 0."""
    after: SamplerConfig
    """The value after the ramp."""


class StepsConfig(Section):
    every: Positive
    """The seconds between steps."""
    value: SamplerConfig
    """The value, which is drawn again at each step."""


class CsvConfig(Section):
    _SHORT_FORMS: ClassVar = (str,)

    file: _Text
    """A file with the columns' names in its first row. A path alone is short for this."""
    column: _Text | None = None
    """The column of the values. By default it has the signal's name."""
    time_column: _Text | None = None
    """The column of the times, in seconds or as ISO dates. By default it is `time`, or else the
    first."""
    interpolation: Literal["linear", "hold"] = "linear"
    """Whether the value moves in a straight line between rows, or is held until the next row."""
    offset: SamplerConfig = Field(default_factory=_zero)
    """The seconds that are added to the model's time to get the file's. The default is 0."""
    offset_multiple: Positive | None = None
    """Rounds the offset down to a multiple of this, such as 86400 for whole days."""
    repeat: bool = False
    """After the last row, begin again. Otherwise its value is held."""

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, value: Any) -> Any:
        return {"file": value} if isinstance(value, str | PathLike) else value


class SignalConfig(Section):
    """A value that changes with time. It is drawn again for each episode."""

    _SHORT_FORMS: ClassVar = (SamplerConfig, str)

    constant: SamplerConfig | None = None
    """One value for the whole episode. A number or a sampler is short for this."""
    step: StepConfig | None = None
    """One step from a value to another."""
    ramp: RampConfig | None = None
    """A straight line from a value to another."""
    steps: StepsConfig | None = None
    """A new value at regular times."""
    csv: CsvConfig | None = None
    """A column of a file. A path that ends in `.csv` is short for this."""
    function: Annotated[str | Callable[..., Any] | None, BeforeValidator(_validate_function)] = None
    """`file.py:function`, which gets a NumPy generator for each episode, and returns a function of
    time. The name alone is short for this."""

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {"constant": value} if value.keys() & _DISTRIBUTIONS else value
        if is_csv_name(value):
            return {"csv": value}
        if callable(value) or (isinstance(value, str) and ":" in value):
            return {"function": value}
        if isinstance(value, str):
            raise ValueError("must be a number, a .csv file, file.py:function or a mapping")
        return {"constant": int(value) if isinstance(value, bool) else value}

    @model_validator(mode="after")
    def _check_one_kind(self) -> "SignalConfig":
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("give exactly one of constant, step, ramp, steps, csv and function")
        return self
