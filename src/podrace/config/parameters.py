"""The settings of an env's parameters: how each is drawn, and its lessons."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, model_serializer, model_validator

from podrace.config.values import NonNegative, Range, Real, Section
from podrace.core.lessons import Sampler

_KINDS = ("constant", "uniform", "normal", "ranges")


class SamplerConfig(Section):
    """A plain number is a constant."""

    constant: Real | None = None
    """This value always. A plain number is short for it."""
    uniform: tuple[Real, Real] | None = None
    """`[low, high]`."""
    normal: tuple[Real, NonNegative] | None = None
    """`[mean, deviation]`."""
    ranges: Annotated[tuple[tuple[Real, Real], ...], Field(min_length=1)] | None = None
    """Uniform over several `[low, high]`."""
    seed: Annotated[int, Range(0, 2**31 - 1, whole=True)] | None = None
    """Picks another random stream to draw from."""

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | SamplerConfig) else {"constant": value}

    @model_validator(mode="after")
    def _one_kind(self) -> "SamplerConfig":
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError("give a number, or one of uniform, normal and ranges")
        if any(low > high for low, high in self.ranges or [self.uniform or (0, 0)]):
            raise ValueError("a range's lower bound comes first")
        return self

    @model_serializer
    def _shortest(self) -> Any:
        given = {name: value for name, value in self if value is not None}
        return given.get("constant", given)

    @property
    def sampler(self) -> Sampler:
        if self.constant is not None:
            return Sampler("constant", (self.constant,))
        if self.ranges:
            return Sampler("ranges", sum(self.ranges, ()), self.seed)
        kind: Any = "uniform" if self.uniform else "normal"
        return Sampler(kind, getattr(self, kind), self.seed)


class LessonConfig(Section):
    name: str | None = None
    """For the log."""
    value: SamplerConfig
    """What the parameter is in this lesson."""
    threshold: Real | None = None
    """The lesson ends when its `measure` is above this. The last needs none."""
    measure: Literal["return", "progress"] = "return"
    """The recent mean return, or the progress through the role's budget, from 0 to 1."""
    role: str | None = None
    """Whose measure. By default the first role's."""
    episodes: Annotated[int, Range(0, 1_000_000, whole=True)] = 100
    """Episodes that must end first. A role's mean is over the most that any lesson asks."""
    smoothing: bool = False
    """Keep a quarter of the last round's measure."""
    reset: bool = False
    """Abandon all episodes as the lesson ends."""

    @model_validator(mode="after")
    def _reachable(self) -> "LessonConfig":
        if self.measure == "progress" and not 0 <= (self.threshold or 0) <= 1:
            raise ValueError("a threshold of progress is from 0 to 1")
        return self


class ParameterConfig(Section):
    lessons: Annotated[tuple[LessonConfig, ...], Field(min_length=1)]
    """A curriculum, in order."""

    @model_validator(mode="after")
    def _can_end(self) -> "ParameterConfig":
        if any(lesson.threshold is None for lesson in self.lessons[:-1]):
            raise ValueError("every lesson but the last needs a threshold")
        return self


def spelt_out(parameter: Any) -> Any:
    """A number or a sampler stands for one lesson, so that a higher layer replaces all of them."""
    has_lessons = isinstance(parameter, Mapping) and "lessons" in parameter
    return parameter if has_lessons else {"lessons": [{"value": parameter}]}
