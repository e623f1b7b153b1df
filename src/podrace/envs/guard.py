"""Turns an exception in a user's env into an error that names the env, the phase and the step."""

import contextlib
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from podrace.core.errors import BadData, ContractError, EnvError, PodraceError
from podrace.core.heartbeat import CANCELLED, Heartbeat, Phase
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Actions, Env, Samplers, Step, Teams, configure, teams_of

_T = TypeVar("_T")
_PACKAGE_DIR = Path(__file__).parents[1]


class Cancelled(PodraceError):
    """The run is over, so the round in progress was abandoned."""


def call_guarded(heartbeat: Heartbeat, function: Callable[..., _T], *args: Any) -> _T:
    """Call an env's code, and convert its exceptions. First enter a phase of `heartbeat`."""
    try:
        return function(*args)
    except PodraceError:
        raise
    except (Exception, SystemExit) as error:
        raise to_env_error(heartbeat, error) from None
    finally:
        heartbeat.rest()


def to_env_error(heartbeat: Heartbeat, error: BaseException) -> PodraceError:
    """Return an error that says where in the env's code `error` was raised."""
    if isinstance(error, PodraceError):
        return error
    if isinstance(error, ContractError):
        return BadData(f"Bad data {heartbeat.where()}: {error}.")
    return EnvError(f"An exception {heartbeat.where()}:\n\n{users_traceback(error)}{_hint(error)}")


def _hint(error: BaseException) -> str:
    """Return a line of advice for a common mistake, or nothing."""
    if isinstance(error, TypeError) and "reset() got an unexpected keyword" in str(error):
        return "\nGymnasium's form is reset(self, *, seed=None, options=None) -> obs, info."
    filename = error.filename if isinstance(error, FileNotFoundError) else None
    if isinstance(filename, str) and not Path(filename).is_absolute():
        return f"\nThat path is relative, and the working folder is {Path.cwd()}."
    return ""


def users_traceback(error: BaseException) -> str:
    """Format an exception without the frames of podrace that led to the user's code."""
    frames = error.__traceback__
    while (
        frames is not None
        and frames.tb_next is not None
        and Path(frames.tb_frame.f_code.co_filename).is_relative_to(_PACKAGE_DIR)
    ):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


class GuardedEnv:
    """An `Env` wrapper that records each call in the heartbeat, and converts its exceptions."""

    def __init__(
        self,
        env: Env,
        heartbeat: Heartbeat,
        first_env: int,
        envs_per_instance: int,
        configure_parameters: Callable[[Samplers], None] | None = None,
    ) -> None:
        """`first_env` is the index of the first of these envs in the whole run.

        `configure_parameters`, if given, receives new samplers in place of the env's `configure`.
        """
        self.num_envs = env.num_envs
        self._env = env
        self._heartbeat = heartbeat
        self._first_env = first_env
        self._envs_per_instance = envs_per_instance
        self._configure_parameters = configure_parameters
        self._num_steps = 0

    @property
    def roles(self) -> Mapping[str, RoleSpec]:
        return self._env.roles

    @property
    def teams(self) -> Teams:
        return teams_of(self._env)

    @property
    def metadata(self) -> Mapping[str, Any]:
        return getattr(self._env, "metadata", {})

    def reset(self, seeds: Sequence[int]) -> Step:
        self._num_steps = 0
        return self._call(Phase.RESET, self._env.reset, seeds)

    def step(self, actions: Actions) -> Step:
        if self._heartbeat.cells[CANCELLED]:
            raise Cancelled
        self._num_steps += 1
        return self._call(Phase.STEP, self._env.step, actions)

    def configure(self, samplers: Samplers) -> None:
        if self._configure_parameters is None:
            self._call(Phase.RESET, configure, self._env, samplers)
        elif samplers:
            self._call(Phase.RESET, self._configure_parameters, samplers)

    def render(self) -> Any:
        """Return the first env's frame, or None if it does not render."""

        def draw() -> Any:
            with contextlib.suppress(NotImplementedError):
                return getattr(self._env, "render", lambda: None)()

        return self._call(Phase.STEP, draw)

    def close(self) -> None:
        self._call(Phase.CLOSE, self._env.close)

    def _call(self, phase: Phase, function: Callable[..., _T], *args: Any) -> _T:
        self._heartbeat.enter(phase, self._first_env, self._envs_per_instance, self._num_steps)
        return call_guarded(self._heartbeat, function, *args)
