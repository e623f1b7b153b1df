"""Names the env, the phase and the step of whatever goes wrong in a user's env."""

import contextlib
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from podrace.core.errors import BadData, ContractError, EnvError, PodraceError
from podrace.core.heartbeat import CANCELLED, Heartbeat, Phase
from podrace.core.lessons import Samplers
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Actions, Env, Step, Teams, configure, teams_of

_T = TypeVar("_T")
_PACKAGE = Path(__file__).parents[1]


class Cancelled(PodraceError):
    """The run is over, so the round in progress was abandoned."""


def guarded(heartbeat: Heartbeat, function: Callable[..., _T], *args: Any) -> _T:
    """Call into an env, in the phase that `pulse` has just entered."""
    try:
        return function(*args)
    except PodraceError:
        raise
    except (Exception, SystemExit) as error:
        raise explained(heartbeat, error) from None
    finally:
        heartbeat.rest()


def explained(heartbeat: Heartbeat, error: BaseException) -> PodraceError:
    if isinstance(error, PodraceError):
        return error
    if isinstance(error, ContractError):
        return BadData(f"Bad data {heartbeat.where()}: {error}.")
    return EnvError(f"An exception {heartbeat.where()}:\n\n{users_traceback(error)}{_hint(error)}")


def _hint(error: BaseException) -> str:
    if isinstance(error, TypeError) and "reset() got an unexpected keyword" in str(error):
        return "\nGymnasium's form is reset(self, *, seed=None, options=None) -> obs, info."
    name = error.filename if isinstance(error, FileNotFoundError) else None
    if isinstance(name, str) and not Path(name).is_absolute():
        return f"\nThat path is relative, and the working folder is {Path.cwd()}."
    return ""


def users_traceback(error: BaseException) -> str:
    """Format an exception without the frames of podrace that led to it."""
    frames = error.__traceback__
    while (
        frames is not None
        and frames.tb_next is not None
        and Path(frames.tb_frame.f_code.co_filename).is_relative_to(_PACKAGE)
    ):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


class GuardedEnv:
    """`first` is the run's number for the first of these envs. `width` of them step as one."""

    def __init__(
        self, env: Env, heartbeat: Heartbeat, first: int, width: int, env_parameters: Any = None
    ) -> None:
        """`dials` is what to `configure`, if that is not the env itself."""
        self._env, self._env_parameters = env, env_parameters or env
        self.num_envs = env.num_envs
        self._heartbeat, self._first, self._width = heartbeat, first, width
        self._tick = 0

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
        self._tick = 0
        return self._call(Phase.RESET, self._env.reset, seeds)

    def step(self, actions: Actions) -> Step:
        if self._heartbeat.cells[CANCELLED]:
            raise Cancelled
        self._tick += 1
        return self._call(Phase.STEP, self._env.step, actions)

    def configure(self, samplers: Samplers) -> None:
        self._call(Phase.RESET, configure, self._env_parameters, samplers)

    def render(self) -> Any:
        """Return the first env's frame, or None if it draws none."""

        def draw() -> Any:
            with contextlib.suppress(NotImplementedError):
                return getattr(self._env, "render", lambda: None)()

        return self._call(Phase.STEP, draw)

    def close(self) -> None:
        self._call(Phase.CLOSE, self._env.close)

    def _call(self, phase: Phase, function: Callable[..., _T], *args: Any) -> _T:
        self._heartbeat.enter(phase, self._first, self._width, self._tick)
        return guarded(self._heartbeat, function, *args)
