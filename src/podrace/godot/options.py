"""The `env.kwargs` of a `godot:` target."""

from typing import Annotated

from pydantic import BeforeValidator

from podrace.config.values import OneOrMore, Positive, Range, Section

Port = Annotated[int, Range(1, 65_535, whole=True)]
Frames = Annotated[int, Range(1, 100_000, whole=True)]


class GodotOptions(Section):
    action_repeat: Frames | None = None
    """The number of physics frames for each action. The default is the Sync node's."""
    speedup: Positive | None = None
    """The plugin's Speed Up. With `fixed_fps` it is the number of physics frames in each frame. The
    default is the Sync node's."""
    fixed_fps: Frames | None = 60
    """Godot's `--fixed-fps`, with which the game runs as fast as it can. With `off`, it keeps to
    the clock."""
    show_window: bool = False
    """Render the game in a window. Cameras need this."""
    planar_images: bool = False
    """Read an image of size `[channels, height, width]` channel by channel. The plugin's cameras
    declare that size, but send pixel by pixel."""
    engine: str | None = None
    """The Godot program that runs a project's folder. By default it is looked for on the `PATH`."""
    args: Annotated[tuple[Annotated[str, BeforeValidator(str)], ...], OneOrMore] = ()
    """More arguments for the game."""
    base_port: Port | None = None
    """The first game's port. By default free ports are found."""
    editor_port: Port = 11_008
    """The port that a game in the editor connects to."""
    timeout_s: Positive = 60.0
    """Seconds to wait for a game to connect, and for each of its steps."""
    log_folder: str | None = None
    """The folder for what the games print. The default is a temporary folder."""
    show_output: bool = False
    """Show what the games print, and keep no logs."""
    max_message_mb: Annotated[int, Range(1, 2000, whole=True)] = 256
    """The size limit of a game's message, in MB. A larger message ends the run."""
