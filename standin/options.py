"""Everything that can be set, by keyword or on the command line."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

GAMES = ("ball", "masked", "camera", "teams", "paced", "shaped", "counting")
FAULTS = (
    "crash",
    "exit",
    "quit",
    "hang",
    "silent",
    "garbage",
    "wrong_size",
    "nan",
    "oversized",
    "truncated_side_channel",
    "corrupt_png",
)


@dataclass(frozen=True)
class Options:
    """The player's options, which README.md describes. None leaves the choice to the game."""

    game: str = "ball"
    behavior: str | Sequence[str] = ()
    agents: int | None = None
    areas: int | None = None
    episode_steps: int | None = None

    mlagents_port: int = 5004
    package_version: str = "3.0.0"
    communication_version: str = "1.5.0"
    connect_wait_s: float = 20.0
    check_masks: bool = True
    step_cost_ms: float = 0.0
    physics_ms: float = 0.0
    stats_every: int = 100
    journal: Path | str | None = None

    hybrid: bool = False
    size: int | Sequence[int] = (20, 24)
    channels: int = 3
    grayscale: bool = False
    stack: int = 1
    png: bool = True
    layout_trap: bool | None = None
    reveal_state: bool = False
    symmetric: bool = False
    hint: float = 0.05
    death_rate: float = 0.05
    ratio: int = 500
    behaviors: Sequence[dict[str, Any]] = ()

    fault: str | None = None
    fault_at: int = 10
    fault_once: Path | str | None = None
    fault_bytes: int = 8 * 2**20

    def __post_init__(self) -> None:
        if self.game not in GAMES:
            raise ValueError(f"game must be one of {', '.join(GAMES)}, not {self.game!r}")
        if self.fault not in (None, *FAULTS):
            raise ValueError(f"fault must be one of {', '.join(FAULTS)}, not {self.fault!r}")
        if isinstance(self.behaviors, str):
            object.__setattr__(self, "behaviors", json.loads(self.behaviors))
        if self.game == "shaped" and not self.behaviors:
            raise ValueError("the shaped game needs the behaviors option")

    @property
    def channels_first(self) -> bool:
        """Whether image shapes go on the wire as [C, H, W], as they do from package 3 on."""
        return int(self.package_version.split(".")[0]) >= 3

    @property
    def planar_floats(self) -> bool:
        """Whether uncompressed pixels go channel by channel, as they do after package 4.0.0."""
        if self.layout_trap is not None:
            return self.channels_first and not self.layout_trap
        return [*map(int, self.package_version.partition("-")[0].split("."))] > [4, 0, 0]

    def names(self, *defaults: str) -> list[str]:
        """Return a game's behavior names. Those in `behavior` replace the first `defaults`."""
        overrides = self.behavior.split(",") if isinstance(self.behavior, str) else self.behavior
        return [*overrides, *defaults[len(overrides) :]][: len(defaults)]


def parse(argv: Sequence[str], presets: dict[str, Any]) -> Options:
    """Apply `--name value` arguments over `presets`. Like Unity, ignore all that are unknown."""
    defaults = {field.name: field.default for field in fields(Options)}
    values = dict(presets)
    for argument, following in zip(argv, [*argv[1:], ""], strict=False):
        flag, equals, text = argument.partition("=")
        name = flag[2:].replace("-", "_")
        if flag.startswith("--") and name in defaults:
            values[name] = _convert(name, text if equals else following, defaults[name])
    return Options(**values)


def _convert(name: str, text: str, default: Any) -> Any:
    if isinstance(default, bool) or name == "layout_trap":
        return text.lower() not in ("false", "0", "no")
    if isinstance(default, str) or name in ("behavior", "journal", "fault", "fault_once"):
        return text
    try:
        return json.loads(text)
    except ValueError:
        raise ValueError(f"--{name} needs a number or JSON, not {text!r}") from None
