"""The `env.kwargs` of an FMU."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator

from podrace.config.values import Count, OneOrMore, Positive, Range, Real, Section
from podrace.fmu.signal_options import SignalConfig

Reset = Literal["reset", "instance", "process"]
Failure = Literal["restart", "end"]


def _bools_to_ints(values: Any) -> Any:
    if not isinstance(values, list | tuple | set):
        return values
    return [int(value) if isinstance(value, bool) else value for value in values]


_Choices = Annotated[
    tuple[Real, ...],
    BeforeValidator(_bools_to_ints, json_schema_input_type=tuple[Real, ...] | tuple[bool, ...]),
]


class InputConfig(Section):
    """The range of one input. Without bounds or values, it is the FMU's own."""

    _SHORT_FORMS: ClassVar = (tuple[Real, Real] | None,)

    bounds: tuple[Real, Real] | None = None
    """`[low, high]` of a continuous input. The pair alone is short for it."""
    values: _Choices | None = None
    """The values that a discrete input may take."""
    max_increment: Positive | None = None
    """Makes the action a change of the input, by at most this much in a step. The input stays
    within its bounds."""
    increments: _Choices | None = None
    """The same, with a choice among these changes."""

    @property
    def increases(self) -> bool:
        """Whether the action is added to the input's last value."""
        return bool(self.max_increment or self.increments)

    @property
    def choices(self) -> tuple[float, ...] | None:
        """What a discrete action chooses among."""
        return self.values or self.increments

    @property
    def action_bounds(self) -> tuple[float, float] | None:
        """The bounds of a continuous action."""
        if self.max_increment:
            return -self.max_increment, self.max_increment
        return None if self.choices else self.bounds

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) == 2:
            return {"bounds": value}
        if value is not None and not isinstance(value, Mapping):
            raise ValueError("must be [low, high], or {values: [...]} for a choice")
        return value or {}

    @model_validator(mode="after")
    def _check_choices(self) -> "InputConfig":
        if self.bounds and self.values is not None:
            raise ValueError("give bounds or values, not both")
        if self.bounds and self.bounds[0] >= self.bounds[1]:
            raise ValueError("the lower bound comes first, and is below the upper")
        if self.values is not None and len(set(self.values)) < 2:
            raise ValueError("give two values or more; a constant goes under start")
        if sum(part is not None for part in (self.values, self.max_increment, self.increments)) > 1:
            raise ValueError("give only one of values, max_increment and increments")
        if self.increments is not None and len(set(self.increments)) < 2:
            raise ValueError("give two increments or more")
        return self


def _names_to_mapping(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    is_list_of_names = isinstance(names, list | tuple) and all(
        isinstance(name, str) for name in names
    )
    return dict.fromkeys(names) if is_list_of_names else value


def _validate_reward(value: Any) -> Any:
    if isinstance(value, Mapping) and value:
        return {str(name): Range().convert(weight) for name, weight in value.items()}
    if isinstance(value, str) or callable(value):
        return value
    if type(value) in (int, float):
        return repr(value)
    raise ValueError("must be a variable, an expression, weights by name, or file.py:function")


def _validate_terminated(value: Any) -> Any:
    if isinstance(value, str) or callable(value):
        return value
    if value is None or value is False:
        return None
    raise ValueError("must be a variable, an expression or file.py:function")


def _without_nulls(signals: Any) -> Any:
    """A later layer removes a signal by setting it to null."""
    if isinstance(signals, Mapping):
        return {name: signal for name, signal in signals.items() if signal is not None}
    return signals or {}


Function = Callable[[dict[str, Any]], Any]
_Inputs = Annotated[
    dict[str, InputConfig] | None,
    BeforeValidator(
        _names_to_mapping,
        json_schema_input_type=dict[str, InputConfig] | tuple[str, ...] | str | None,
    ),
]


class FmuOptions(Section):
    inputs: _Inputs = None
    """The inputs and tunable parameters that the agent sets; by default every input that is not a
    signal. A name alone takes the FMU's own range."""
    signals: Annotated[dict[str, SignalConfig], BeforeValidator(_without_nulls)] = Field(
        default_factory=dict
    )
    """[Set points, loads and weather](simulink.md#signals), by the name of what they set."""
    outputs: Annotated[tuple[str, ...], OneOrMore] = ()
    """What the agent observes, in this order. Any variable, signal or expression will do. By
    default every output but the reward and the ending, and then the inputs that take increments."""
    reward: Annotated[
        str | dict[str, float] | Function | None, BeforeValidator(_validate_reward)
    ] = None
    """The reward: a variable, an [expression](simulink.md#expressions), `{variable: weight, ...}`
    or `file.py:function`."""
    terminated: Annotated[str | Function | None, BeforeValidator(_validate_terminated)] = None
    """What ends the episode when it is not 0: a variable, an expression or `file.py:function`."""
    control_period: Positive | None = None
    """Seconds between actions, which is the agent's `SampleTime`. A multiple of the solver's step,
    and by default that step."""
    solver_step: Positive | None = None
    """The [length of each step](simulink.md#the-solvers-step) that the FMU is asked to take, in
    seconds. The default is the step that it declares."""
    interface: Literal["auto", "co_simulation", "model_exchange"] = "auto"
    """Whether the FMU's own solver is used, or [CVODE](simulink.md#model-exchange). `auto` takes
    the FMU's own if it has one."""
    tolerance: Positive | None = None
    """The solver's relative tolerance. The default is the FMU's own, or for CVODE else 1e-6."""
    step_by: Literal["solver_step", "control_period"] = "solver_step"
    """With `control_period`, an FMU that declares a variable step takes one step for each action.
    A stored run that lacks this key was trained in that way, and keeps it."""
    stop_time: Real | None = None
    """The simulated time at which an episode is truncated; its last value is then bootstrapped.
    The default is the FMU's own stop time, unless `env.max_episode_steps` is set."""
    start: Annotated[dict[str, Any], BeforeValidator(lambda start: start or {})] = Field(
        default_factory=dict
    )
    """Fixed values of parameters, structural parameters, start values and inputs."""
    on_error: Failure = "restart"
    """What to do after [an error, a NaN or an infinity](simulink.md#when-the-solver-fails)."""
    on_discard: Failure = "restart"
    """What to do when the FMU discards a step."""
    failure_reward: Real = 0.0
    """The reward of a failed step, if the failure is handled with `end`."""
    reset: Literal["auto", Reset] = "auto"
    """How the FMU is [reset for each episode](simulink.md#resets-and-instances)."""
    isolation: Literal["auto", "library", "process"] = "auto"
    """Whether each env gets its own copy of the FMU's library, or its own process."""
    log_folder: str | None = None
    """The folder for [what the FMU prints](simulink.md#the-fmus-log). By default, training uses
    `fmu_logs` in the run's folder, and other commands keep no log."""
    max_unpacked_mb: Count = 1000
    """The size limit of the unpacked FMU, in MB. A larger one is refused."""
