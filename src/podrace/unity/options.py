"""The `env.kwargs` of a `unity:` target. Most are ML-Agents' settings of the same names."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, ValidatorFunctionWrapHandler, WrapValidator

from podrace.config.values import NonNegative, OneOrMore, Positive, Range, Section

Port = Annotated[int, Range(1, 65_535, whole=True)]
Whole = Annotated[int, Range(0, 2**31 - 1, whole=True)]
Limit = Annotated[int, Range(-1, 2**31 - 1, whole=True)]
"""A limit, where -1 means that there is none."""
Argument = Annotated[str, BeforeValidator(str)]


def _auto_or_boolean(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValueError:
        raise ValueError("must be auto, true or false") from None


AutoSwitch = Annotated[bool | Literal["auto"], WrapValidator(_auto_or_boolean)]


class EngineSettings(Section):
    width: Whole = 84
    """The width of a player's window."""
    height: Whole = 84
    """The height of a player's window."""
    quality_level: Limit = 5
    """Unity's quality level."""
    time_scale: Positive = 20.0
    """Unity's `Time.timeScale`."""
    target_frame_rate: Limit = -1
    """Unity's `Application.targetFrameRate`."""
    capture_frame_rate: Limit = 60
    """Unity's `Time.captureFramerate`."""
    no_graphics: bool = False
    """Run without rendering, and so without cameras."""
    no_graphics_monitor: bool = False
    """Render only in the first player."""


class PlayerSettings(Section):
    base_port: Port | None = None
    """The first build's port. By default free ports are found."""
    num_areas: Annotated[int, Range(1, 2**31 - 1, whole=True)] = 1
    """Training areas in each player, for a scene that has a `TrainingAreaReplicator`."""
    timeout_wait: Positive = 60.0
    """Seconds to wait for a player to start, and for each of its steps."""
    max_lifetime_restarts: Limit = 10
    """How often each player may be restarted, or -1 for no limit."""
    restarts_rate_limit_n: Limit = 1
    """How often a player may be restarted within `restarts_rate_limit_period_s`, or -1 for no
    limit."""
    restarts_rate_limit_period_s: NonNegative = 60.0
    """The period of `restarts_rate_limit_n`, in seconds."""


class UnityOptions(EngineSettings, PlayerSettings):
    args: Annotated[tuple[Argument, ...], OneOrMore] = ()
    """Arguments for the build."""
    editor_port: Port = 5004
    """The port that the Editor connects to."""
    log_folder: str | None = None
    """The folder for the players' logs. The default is a temporary folder."""
    show_output: bool = False
    """Show what the players print."""
    planar_floats: AutoSwitch = "auto"
    """Read uncompressed images channel by channel, and not pixel by pixel. `auto` does so if the
    player's package is later than 4.0.0."""
    demo_planar_floats: bool | None = None
    """The same for `.demo` files, which name no version. By default they are read as the player's
    images were when the run began."""
    max_message_mb: Annotated[int, Range(1, 2000, whole=True)] = 256
    """The size limit of a player's message, in MB. A larger message ends the run."""
