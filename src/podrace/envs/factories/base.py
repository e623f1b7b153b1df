"""What every kind of target provides: a factory that makes its envs and declares their traits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium.envs.registration import EnvSpec

from podrace.config.resolve import ResolvedConfig
from podrace.core.heartbeat import Heartbeat
from podrace.core.steps import Env
from podrace.core.traces import VariableRecorder


class EnvRequest(NamedTuple):
    """What a factory is asked to make."""

    num_envs: int
    """Only a factory that `takes_num_envs` uses this."""
    first_env: int
    """The index of the first of these envs in the whole run."""
    heartbeat: Heartbeat
    render_mode: str | None = None
    for_evaluation: bool = False
    """Whether they run beside the training envs, and so cannot use those envs' ports or logs."""

    def render_kwargs(self) -> dict[str, Any]:
        return {"render_mode": self.render_mode} if self.render_mode else {}


class EnvFactory(ABC):
    """Makes instances of one target. It must be picklable, because it is sent to workers.

    An *instance* is what one call of `make` returns: one env, or a batch of envs.
    """

    compiled = False
    """Whether it is known, before any env is made, that the envs are written in JAX."""
    outside = False
    """Whether the envs are separate programs, which a seed is not known to control."""
    many_matches = False
    """Whether each env holds many matches, and reports a role only once its agents appear."""
    in_process_only: str | None = None
    """The reason why workers cannot make the envs, if there is one."""
    only_instance: str | None = None
    """The reason why `make` always returns the same object, if it does."""
    episode_limit_setting = "env.max_episode_steps"
    """What a user sets to limit the length of an episode."""
    episode_limit: int | None = None
    """The most steps in an episode, if the target's own settings say."""
    warnings: Sequence[tuple[str, str]] = ()
    """The kind and the message of each warning about the target."""
    info_keys: Sequence[str] = ()
    """What is read from the `info` of each episode's last step, beside `metrics.info_keys`."""

    def __init__(self, resolved: ResolvedConfig) -> None:
        self.config = resolved.config.env
        """A run stores these settings, so a subclass may fill in what a resume must keep."""

    @property
    def sized(self) -> bool:
        """Whether `make` returns as many envs as requested, so that one instance is one group."""
        return False

    @abstractmethod
    def make(self, request: EnvRequest) -> Any:
        """Return one instance, without the user's wrappers."""

    def find_argument_problem(self) -> str | None:
        """Describe what is wrong with `env.kwargs`, if that can be seen without making an env."""
        return None

    def verify(self, open_env: Callable[["EnvFactory"], Env]) -> None:  # noqa: B027
        """Try any envs that must be tried before a run. `open_env` opens one of any factory."""

    def check_room_for(self, num_envs: int, setting: str) -> None:  # noqa: B027
        """Raise InputError if the files of this many envs will not fit. `setting` lowers it."""

    def begin_run(self, run: Path) -> None:  # noqa: B027
        """Learn the run's folder, before its envs are made. A simulator may keep files there."""

    def record_variables(self) -> VariableRecorder | None:
        """If the envs have named variables, record them in those that this process makes next."""
        return None

    def gym_specs(self) -> list[EnvSpec]:
        """Return the entries of Gymnasium's registry that a worker needs to make the envs."""
        return []

    def close(self) -> None:  # noqa: B027
        """Release whatever the factory holds for the run."""

    def _gym_kwargs(self, request: EnvRequest) -> dict[str, Any]:
        """Return `env.kwargs` with the render mode and the step limit, as Gymnasium names them."""
        kwargs = self.config.kwargs | request.render_kwargs()
        if self.config.max_episode_steps:
            kwargs["max_episode_steps"] = self.config.max_episode_steps
        return kwargs
