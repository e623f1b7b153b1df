"""A target that is an env object: it is copied if copies act as it does, and else used alone."""

import copy
import pickle
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from podrace.config.resolve import ResolvedConfig
from podrace.core.errors import InputError
from podrace.core.seeding import RandomStreams, global_generators_restored, seed_global_generators
from podrace.core.steps import Env
from podrace.envs.env_types import is_jax_env
from podrace.envs.factories.base import EnvFactory, EnvRequest
from podrace.envs.factories.wrappers import limit_episodes
from podrace.envs.foreign import to_gymnasium
from podrace.envs.games.game import Game
from podrace.envs.games.openspiel import is_openspiel_game
from podrace.envs.inspection import wrapped_envs
from podrace.envs.random_play import fingerprint, play_randomly

_STEPS_COMPARED = 30
_PLAIN_TYPES = bool, int, float, str, np.number


class InstanceFactory(EnvFactory):
    """The user's own object is never closed."""

    def __init__(self, resolved: ResolvedConfig) -> None:
        super().__init__(resolved)
        self._original: Any = self.config.id
        self._pickled: bytes | None = None
        self._is_stateless = is_jax_env(self._original) or is_openspiel_game(self._original)
        label = self.config.label
        self.config = self.config.model_copy(update={"id": label})  # The object is not sent along.

    def find_argument_problem(self) -> str | None:
        return "an env object takes no env.kwargs. Pass its class." if self.config.kwargs else None

    def verify(self, open_env: Callable[[EnvFactory], Env]) -> None:
        if self._is_stateless:
            return
        if hasattr(to_gymnasium(self._original), "num_envs"):
            self._use_alone("it is a vector env")
            return
        with global_generators_restored():
            problem = self._find_copying_problem(open_env)
        if problem is None:
            self._original = None
            return
        self._use_alone(problem)
        advice = "For more envs, pass its class, or a function that makes one."
        self.warnings = [("only_env", f"This env is the only one, because {problem}. {advice}")]

    def make(self, request: EnvRequest) -> Any:
        env = self._original if self._pickled is None else pickle.loads(self._pickled)
        if request.render_mode and getattr(env, "render_mode", None) != request.render_mode:
            raise InputError(f"Make the env with render_mode={request.render_mode!r}.")
        return limit_episodes(to_gymnasium(env), self.config.max_episode_steps)

    def _use_alone(self, reason: str) -> None:
        self._pickled = None
        self.only_instance = reason
        self.in_process_only = f"the env is an object that is used as it is, since {reason}"

    def _find_copying_problem(self, open_env: Callable[[EnvFactory], Env]) -> str | None:
        """Play the original alone, and then two copies in turns, as a run would."""
        try:
            pickled = cloudpickle.dumps(self._original)
            unplayed = pickle.loads(pickled)
        except Exception as error:
            return f"it cannot be copied ({error})"
        if setting := _changed_attribute(self._original, unplayed):
            return f"a copy of it loses its {setting}"
        alone = copy.copy(self)
        alone._use_alone("it is being compared with its copies")
        with closing(open_env(alone)) as original:
            expected = list(_play(original, seed=0))
            repeats_itself = list(_play(original, seed=0)) == expected
        if not repeats_itself:
            return "it does not repeat itself given the same seed, so its copies cannot be checked"
        self._pickled = pickled
        with closing(open_env(self)) as first, closing(open_env(self)) as second:
            in_turns = [step for step, _ in zip(_play(first, 0), _play(second, 1), strict=False)]
        return None if in_turns == expected else "its copies do not act as it does"


def _play(env: Env, seed: int) -> Iterator[str]:
    """The global generators are seeded before each step, so an env that uses them repeats too."""
    steps = play_randomly(env, RandomStreams(seed))
    for number in range(_STEPS_COMPARED):
        seed_global_generators(seed * _STEPS_COMPARED + number)
        if (timed := next(steps, None)) is not None:
            yield fingerprint(timed.step)


def _changed_attribute(original: Any, duplicate: Any) -> str | None:
    """Gymnasium's `EzPickle` copies an env by calling its class again, which undoes any change."""
    for ours, theirs in zip(wrapped_envs(original), wrapped_envs(duplicate), strict=False):
        copied = getattr(theirs, "__dict__", {})
        for name, value in getattr(ours, "__dict__", {}).items():
            is_plain = isinstance(value, _PLAIN_TYPES) and isinstance(
                copied.get(name), _PLAIN_TYPES
            )
            if is_plain and str(value) != str(copied[name]):
                return name
    return None


def keep_open(env: Any) -> Any:
    """Return a view of an env that belongs to the user, whose `close` does nothing."""
    view: Any
    if isinstance(env, Game):
        view = env  # It is podrace's own object around theirs.
    elif isinstance(env, gymnasium.Env):
        view = gymnasium.Wrapper(env)
    elif isinstance(env, gymnasium.vector.VectorEnv):
        view = gymnasium.vector.VectorWrapper(env)
    else:
        return env
    view.close = lambda: None
    return view
