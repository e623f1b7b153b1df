"""Moves each of an env's parameters through its lessons."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from podrace.config.parameters import LessonConfig
from podrace.config.schema import Config
from podrace.core.learner import Clock
from podrace.core.lessons import Lesson, Samplers
from podrace.core.transitions import Round

GROUP_REWARD = "group_reward"
"""The `info` of an episode that says how much of its return the whole group was given."""
_SMOOTHING = 0.25


def samplers_at(config: Config, saved: Mapping[str, Any] | None) -> Samplers:
    """Return the samplers of a checkpoint's lessons, or of the first."""
    return Curriculum(config, "", saved).lesson.samplers


class Curriculum:
    """After a round, each parameter moves on by one lesson at most. That empties every window."""

    def __init__(self, config: Config, lead: str, saved: Mapping[str, Any] | None) -> None:
        """`lead` is the role that decides where a lesson names none."""
        self._config, self._lead, saved = config, lead, saved or {}
        self._lessons = {name: it.lessons for name, it in config.parameters.items()}
        self.numbers = {
            name: min(saved.get("numbers", {}).get(name, 0), len(lessons) - 1)
            for name, lessons in self._lessons.items()
        }
        self._smoothed: dict[str, float] = dict(saved.get("smoothed", {}))
        self._transitions: dict[str, int] = dict(saved.get("transitions", {}))
        windows: dict[str, int] = {}
        for lesson in (it for lessons in self._lessons.values() for it in lessons[:-1]):
            role = lesson.role or lead
            windows[role] = max(windows.get(role, 1), lesson.episodes)
        self._returns = {
            role: deque[float](saved.get("returns", {}).get(role, ()), size)
            for role, size in windows.items()
        }
        self.lesson = Lesson(self._samplers())
        self.news: list[str] = []

    def next_lesson(self, played: Round | None, clock: Clock) -> Lesson:
        if played is None or not self._returns:
            return self.lesson
        for role, window in self._returns.items():
            count = played.count(role)
            self._transitions[role] = self._transitions.get(role, 0) + count
            if episodes := played.episodes.get(role):
                shared = np.nan_to_num(episodes.info.get(GROUP_REWARD, 0.0))
                window.extend((episodes.total_reward - shared).tolist())
        passed = {
            name: lessons[self.numbers[name]]
            for name, lessons in self._lessons.items()
            if self.numbers[name] < len(lessons) - 1
            and self._is_passed(name, lessons[self.numbers[name]], clock)
        }
        for name in passed:
            number = self.numbers[name] = self.numbers[name] + 1
            title = self._lessons[name][number].name
            self.news.append(f"Parameter {name!r} is now in lesson {title or number!r}.")
            self._smoothed.pop(name, None)
        if passed:
            for window in self._returns.values():
                window.clear()
            reset = any(lesson.reset for lesson in passed.values())
            self.lesson = Lesson(self._samplers(), clock.version if reset else self.lesson.reset_at)
        return self.lesson

    def metrics(self) -> dict[str, float]:
        return {f"lesson/{name}": number for name, number in self.numbers.items()}

    def to_json(self) -> dict[str, Any]:
        return {
            "numbers": dict(self.numbers),
            "smoothed": dict(self._smoothed),
            "transitions": dict(self._transitions),
            "returns": {role: list(window) for role, window in self._returns.items()},
        }

    def _samplers(self) -> Samplers:
        return {name: self._lessons[name][n].value.sampler for name, n in self.numbers.items()}

    def _is_passed(self, name: str, lesson: LessonConfig, clock: Clock) -> bool:
        assert lesson.threshold is not None
        role = lesson.role or self._lead
        returns = self._returns[role]
        if len(returns) < max(lesson.episodes, lesson.measure == "return"):
            return False
        if lesson.measure == "progress":
            own = self._config.algorithm_of(role).max_transitions
            done = self._transitions[role] / own if own else clock.env_steps / clock.total_env_steps
            return done > lesson.threshold
        mean = sum(returns) / len(returns)
        if lesson.smoothing:
            mean += _SMOOTHING * (self._smoothed.get(name, mean) - mean)
            self._smoothed[name] = mean
        return mean > lesson.threshold
