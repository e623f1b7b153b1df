"""The `env.kwargs` of a `unity:` target. Most are ML-Agents' settings of the same names."""

from typing import Annotated

from pydantic import BeforeValidator

from podrace.config.values import NonNegative, OneOrMore, Positive, Range, Section

UNITY = "unity:"
"""Before the path of a build. Alone, it stands for the Editor."""

Port = Annotated[int, Range(1, 65_535, whole=True)]
Whole = Annotated[int, Range(0, 2**31 - 1, whole=True)]
Limit = Annotated[int, Range(-1, 2**31 - 1, whole=True)]
"""With -1 for none."""
Argument = Annotated[str, BeforeValidator(str)]


class EngineSettings(Section):
    width: Whole = 84
    height: Whole = 84
    quality_level: Limit = 5
    time_scale: Positive = 20.0
    target_frame_rate: Limit = -1
    capture_frame_rate: Limit = 60
    no_graphics: bool = False
    no_graphics_monitor: bool = False


class PlayerSettings(Section):
    base_port: Port | None = None
    num_areas: Annotated[int, Range(1, 2**31 - 1, whole=True)] = 1
    timeout_wait: Positive = 60.0
    max_lifetime_restarts: Limit = 10
    restarts_rate_limit_n: Limit = 1
    restarts_rate_limit_period_s: NonNegative = 60.0


class UnityOptions(EngineSettings, PlayerSettings):
    args: Annotated[tuple[Argument, ...], OneOrMore] = ()
    editor_port: Port = 5004
    log_folder: str | None = None
    show_output: bool = False
    planar_floats: bool = False
    max_message_mb: Annotated[int, Range(1, 2000, whole=True)] = 256
