"""What callbacks and displays are told during a run."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from podrace.core.errors import InputError
from podrace.diagnosis.profile import Profile


@dataclass
class Progress:
    """Given to a callback after each round. What it asks for happens when it returns."""

    path: Path
    """The run folder."""
    config: Mapping[str, Any]
    """The resolved settings, as in config.yaml."""
    env_steps: int
    metrics: dict[str, float]
    """This round's row of metrics.jsonl."""
    time_shares: Mapping[str, float]
    """The fraction of the wall clock that each kind of work has taken, after warm-up."""
    _save: bool = field(default=False, init=False, repr=False)
    _stop: bool = field(default=False, init=False, repr=False)
    _profile: Profile | None = field(default=None, init=False, repr=False)
    _roles: Sequence[str] = field(default=(), init=False, repr=False)
    """All of them, where there are many agents."""
    _budget: tuple[int, int] | None = field(default=None, init=False, repr=False)
    """The transitions taken and allowed, where every role has a limit on its own."""
    _evaluation: Mapping[str, float] | None = field(default=None, init=False, repr=False)

    def log(self, name: str, value: float) -> None:
        """Add a metric, as `user/NAME`. Stop and save rules can use it."""
        number = value.item() if getattr(value, "size", None) == 1 else value  # type: ignore[attr-defined]
        if not isinstance(number, numbers.Real):
            raise InputError(f"The metric {name!r} must be a number; it is {value!r}.")
        self.metrics[f"user/{name}"] = float(number)

    def save(self) -> None:
        """Keep a checkpoint of this round, as a save rule does."""
        self._save = True

    def stop(self) -> None:
        """Finish the run here, with a checkpoint."""
        self._stop = True


Callback = Callable[[Progress], object]
