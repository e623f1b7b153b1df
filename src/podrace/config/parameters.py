"""The settings of an env's parameters: how each is sampled, and its curriculum."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_serializer, model_validator

from podrace.config.values import NonNegative, Range, Real, Section
from podrace.core.steps import Sampler


class SamplerConfig(Section):
    """The distribution that a parameter is drawn from. A plain number is a constant."""

    _SHORT_FORMS: ClassVar = (Real,)

    constant: Real | None = None
    """A fixed value. A plain number is short for this."""
    uniform: tuple[Real, Real] | None = None
    """A uniform distribution, as `[low, high]`."""
    normal: tuple[Real, NonNegative] | None = None
    """A normal distribution, as `[mean, standard deviation]`."""
    ranges: Annotated[tuple[tuple[Real, Real], ...], Field(min_length=1)] | None = None
    """A uniform distribution over several ranges, each as `[low, high]`."""
    seed: Annotated[int, Range(0, 2**31 - 1, whole=True)] | None = None
    """Selects a different random stream to draw from."""

    @model_validator(mode="before")
    @classmethod
    def _expand_constant(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | SamplerConfig) else {"constant": value}

    @model_validator(mode="after")
    def _check_distribution(self) -> "SamplerConfig":
        distributions = self.constant, self.uniform, self.normal, self.ranges
        if sum(distribution is not None for distribution in distributions) != 1:
            raise ValueError("give a number, or one of uniform, normal and ranges")
        if any(low > high for low, high in self.ranges or [self.uniform or (0, 0)]):
            raise ValueError("a range's lower bound comes first")
        return self

    @model_serializer
    def _to_short_form(self) -> Any:
        data = {name: value for name, value in self if value is not None}
        return data.get("constant", data)

    @property
    def sampler(self) -> Sampler:
        if self.constant is not None:
            return Sampler("constant", (self.constant,))
        if self.ranges:
            return Sampler("ranges", sum(self.ranges, ()), self.seed)
        if self.uniform:
            return Sampler("uniform", self.uniform, self.seed)
        assert self.normal is not None
        return Sampler("normal", self.normal, self.seed)


class LessonConfig(Section):
    """One stage of a parameter's curriculum."""

    name: str | None = None
    """The lesson's name in the log."""
    value: SamplerConfig
    """The parameter's value during this lesson."""
    threshold: Real | None = None
    """The lesson ends when its `measure` is above this. The last lesson needs none."""
    measure: Literal["return", "progress"] = "return"
    """What is compared with `threshold`: the recent mean return, or the share of the role's budget
    that is used, from 0 to 1."""
    role: str | None = None
    """The role that is measured. The default is the first role."""
    episodes: Annotated[int, Range(0, 1_000_000, whole=True)] = 100
    """How many episodes must end before the lesson can. A role's mean return is over the largest
    such number among its lessons."""
    smoothing: bool = False
    """Smooth the measure: use a quarter of the previous value and three quarters of the new one."""
    reset: bool = False
    """Abandon all running episodes when the lesson ends."""

    @model_validator(mode="after")
    def _check_threshold(self) -> "LessonConfig":
        if self.measure == "progress" and not 0 <= (self.threshold or 0) <= 1:
            raise ValueError("a threshold of progress is from 0 to 1")
        return self


class ParameterConfig(Section):
    """One parameter of the env. A number or a sampler is short for a single lesson."""

    _SHORT_FORMS: ClassVar = (SamplerConfig,)

    lessons: Annotated[tuple[LessonConfig, ...], Field(min_length=1)]
    """The lessons of a curriculum, in order."""

    @model_validator(mode="after")
    def _check_thresholds(self) -> "ParameterConfig":
        if any(lesson.threshold is None for lesson in self.lessons[:-1]):
            raise ValueError("every lesson but the last needs a threshold")
        return self
