"""What a user's callback is given after each round, and what it may ask for."""

import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from podrace.core.errors import InputError

if TYPE_CHECKING:
    from podrace.nets.policy import Policy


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
    _save_requested: bool = field(default=False, init=False, repr=False)
    _stop_requested: bool = field(default=False, init=False, repr=False)
    _get_policy: "Callable[[str | None], Policy] | None" = field(
        default=None, init=False, repr=False
    )

    @property
    def policy(self) -> "Policy":
        """The policy after this round. Later learning does not change it."""
        return self.policy_of(None)

    def policy_of(self, role: str | None) -> "Policy":
        """Return `policy`, for a run that has several roles."""
        if self._get_policy is None:
            raise InputError("This Progress does not come from a run, so it has no policy.")
        return self._get_policy(role)

    def log(self, name: str, value: float) -> None:
        """Add a metric, as `user/NAME`. Stop and save rules can use it."""
        number = value.item() if getattr(value, "size", None) == 1 else value  # type: ignore[attr-defined]
        if not isinstance(number, numbers.Real):
            raise InputError(f"The metric {name!r} must be a number; it is {value!r}.")
        self.metrics[f"user/{name}"] = float(number)

    def save(self) -> None:
        """Keep a checkpoint of this round, as a save rule does."""
        self._save_requested = True

    def stop(self) -> None:
        """Finish the run here, with a checkpoint."""
        self._stop_requested = True


Callback = Callable[[Progress], object]


class CallbackRequests(NamedTuple):
    """What the callbacks asked for in one round."""

    save: bool
    stop: bool


def run_callbacks(
    callbacks: Iterable[Callback],
    progress: Progress,
    get_policy: "Callable[[str | None], Policy]",
) -> CallbackRequests:
    progress._get_policy = get_policy
    for callback in callbacks:
        callback(progress)
    return CallbackRequests(save=progress._save_requested, stop=progress._stop_requested)
