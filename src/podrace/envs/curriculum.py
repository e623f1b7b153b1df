"""Moves each env parameter through its lessons as training progresses."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from podrace.config.parameters import LessonConfig
from podrace.config.schema import Config
from podrace.core.learner import Clock
from podrace.core.steps import GROUP_REWARD, Lesson, Samplers
from podrace.core.transitions import Round

_SMOOTHING = 0.25
"""The weight of the previous value in a smoothed mean return."""


def samplers_at(config: Config, saved: Mapping[str, Any] | None) -> Samplers:
    """Return the samplers of the lessons that a checkpoint saved, or of the first lessons."""
    return Curriculum(config, "", saved).lesson.samplers


class Curriculum:
    """The current lesson of each parameter, and the measures that decide when it ends.

    After a round, each parameter advances by at most one lesson. When any parameter advances, the
    recent returns of all roles are forgotten.
    """

    def __init__(self, config: Config, default_role: str, saved: Mapping[str, Any] | None) -> None:
        """`default_role` is measured by lessons that name no role. `saved` is from `to_json`."""
        saved = saved or {}
        self._config = config
        self._default_role = default_role
        self._lessons = {name: parameter.lessons for name, parameter in config.parameters.items()}
        self.numbers = {
            name: min(saved.get("numbers", {}).get(name, 0), len(lessons) - 1)
            for name, lessons in self._lessons.items()
        }
        """The index of each parameter's current lesson."""
        self._smoothed_returns: dict[str, float] = dict(saved.get("smoothed", {}))
        self._num_transitions: dict[str, int] = dict(saved.get("transitions", {}))
        self._recent_returns = {
            role: deque[float](saved.get("returns", {}).get(role, ()), maxlen=size)
            for role, size in self._window_sizes().items()
        }
        self.lesson = Lesson(self._samplers())
        self.announcements: list[str] = []
        """Messages about new lessons. The caller shows them and removes them."""

    def next_lesson(self, played: Round | None, clock: Clock) -> Lesson:
        """Take in the last round, and return the lesson for the next one."""
        if played is None or not self._recent_returns:
            return self.lesson
        self._record(played)
        completed = {
            name: lessons[self.numbers[name]]
            for name, lessons in self._lessons.items()
            if self.numbers[name] < len(lessons) - 1
            and self._is_complete(name, lessons[self.numbers[name]], clock)
        }
        if not completed:
            return self.lesson
        for name in completed:
            self._advance(name)
        for returns in self._recent_returns.values():
            returns.clear()
        resets_envs = any(lesson.reset for lesson in completed.values())
        self.lesson = Lesson(
            self._samplers(), reset_at=clock.version if resets_envs else self.lesson.reset_at
        )
        return self.lesson

    def metrics(self) -> dict[str, float]:
        return {f"lesson/{name}": index for name, index in self.numbers.items()}

    def to_json(self) -> dict[str, Any]:
        return {
            "numbers": dict(self.numbers),
            "smoothed": dict(self._smoothed_returns),
            "transitions": dict(self._num_transitions),
            "returns": {role: list(returns) for role, returns in self._recent_returns.items()},
        }

    def _window_sizes(self) -> dict[str, int]:
        """Return how many recent returns to keep of each role that a lesson measures."""
        sizes: dict[str, int] = {}
        for lessons in self._lessons.values():
            for lesson in lessons[:-1]:
                role = lesson.role or self._default_role
                sizes[role] = max(sizes.get(role, 1), lesson.episodes)
        return sizes

    def _samplers(self) -> Samplers:
        return {
            name: self._lessons[name][index].value.sampler for name, index in self.numbers.items()
        }

    def _record(self, finished_round: Round) -> None:
        """Count a round's transitions, and keep its returns without their group rewards."""
        for role, returns in self._recent_returns.items():
            count = finished_round.count(role)
            self._num_transitions[role] = self._num_transitions.get(role, 0) + count
            if episodes := finished_round.episodes.get(role):
                group_rewards = np.nan_to_num(episodes.info.get(GROUP_REWARD, 0.0))
                returns.extend((episodes.total_reward - group_rewards).tolist())

    def _is_complete(self, name: str, lesson: LessonConfig, clock: Clock) -> bool:
        """Whether the lesson's measure is above its threshold. This updates the smoothed return."""
        assert lesson.threshold is not None
        role = lesson.role or self._default_role
        returns = self._recent_returns[role]
        if len(returns) < lesson.episodes or (lesson.measure == "return" and not returns):
            return False
        if lesson.measure == "progress":
            if max_transitions := self._config.algorithm_of(role).max_transitions:
                return self._num_transitions[role] / max_transitions > lesson.threshold
            return clock.env_steps / clock.total_env_steps > lesson.threshold
        mean = sum(returns) / len(returns)
        if lesson.smoothing:
            mean += _SMOOTHING * (self._smoothed_returns.get(name, mean) - mean)
            self._smoothed_returns[name] = mean
        return mean > lesson.threshold

    def _advance(self, name: str) -> None:
        self.numbers[name] += 1
        index = self.numbers[name]
        title = self._lessons[name][index].name
        self.announcements.append(f"Parameter {name!r} is now in lesson {title or index!r}.")
        self._smoothed_returns.pop(name, None)
