"""The statistics that stop and save rules may name, and what to keep on disk as they change."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import CheckpointConfig, Config
from podrace.config.values import Rule
from podrace.core.errors import suggest
from podrace.runs.checkpoints import Checkpoint, CheckpointManager

_RUN = ("env_steps", "round", "seconds", "steps_per_second", "transitions_per_second", "restarts")
_ROLE = ("episodes", "transitions", "max_return", "mean_return", "mean_length")
_EVAL = ("episodes", "mean_return", "std_return", "mean_length", "unfinished")
_GAME = ("decisions_per_step", "rating", "rating_error", "snapshots", "in_turn", "turn_env_steps")
_GHOSTS = ("elo", "ghost_steps", "snapshots", "in_turn")
_CONTEST = ("win_rate", "draw_rate", "loss_rate")
_WRITE_BEST_EVERY_S = 5.0
_GOOD_KEPT = 1000

EVERY_ROLE = "every role's own stop rule"


def best_statistic(config: Config) -> str:
    if config.checkpoint.best != "auto":
        return config.checkpoint.best
    return "eval/mean_return" if config.eval.every_steps else "mean_return"


def check_statistics(
    resolved: ResolvedConfig, learner_metrics: Mapping[str, Sequence[str]], *, roles_known: bool
) -> None:
    """Refuse a rule that could never hold because its statistic will not exist.

    `learner_metrics` are by role, starting with the one whose statistics have plain names.
    """
    config = resolved.config
    info = [f"info/{key}" for key in config.metrics.info_keys]
    own = {
        role: [
            *_ROLE,
            *_GAME * roles_known,
            *_GHOSTS * config.has_ghosts,
            *info,
            *(f"learn/{name}" for name in names),
        ]
        for role, names in learner_metrics.items()
    }
    evaluated = [f"eval/{name}" for name in (*_EVAL, *_CONTEST, *info)]
    evaluated += [f"eval/roles/{role}/mean_return" for role in own if role and len(own) > 2]
    known = [
        *_RUN,
        *(f"lesson/{name}" for name in config.parameters),
        *next(iter(own.values())),
        *evaluated,
    ]
    known += [f"roles/{role}/{name}" for role in own if role and roles_known for name in own[role]]
    free = ("user/", "time/", "queue/", "lag/", "env/", *["roles/"] * (not roles_known))
    texts = {"stop.when": config.stop.when, "checkpoint.when": config.checkpoint.when}
    used = [(key, Rule.parse(text).statistic, known) for key in texts for text in texts[key]]
    used.append(("checkpoint.best", best_statistic(config), known))
    for role, settings in config.roles.items():
        used += [
            (f"roles.{role}.stop", Rule.parse(it).statistic, own[role]) for it in settings.stop
        ]
    for setting, name, options in used:
        if name in evaluated and name in options:
            if not config.eval.every_steps:
                raise resolved.error(
                    setting, f"{setting} uses {name}, so set eval.every_steps too."
                )
            if name.removeprefix("eval/") in _CONTEST and not config.eval.against:
                raise resolved.error(setting, f"{setting} uses {name}, so set eval.against too.")
        if name not in options and not (options is known and name.startswith(free)):
            with_prefix = [option for option in options if option.partition("/")[2] == name]
            hint = suggest(with_prefix[0] if with_prefix else name, options)
            if "info/" in name:
                hint += " An info key must be listed in metrics.info_keys."
            hint = hint or f" The statistics are: {', '.join(options)}."
            raise resolved.error(setting, f"{setting} uses {name!r}, which is no statistic.{hint}")


def still_resting(config: Config, progress: Mapping[str, Any]) -> dict[str, str]:
    """Return the rule at which each role of a checkpoint stopped, if the config still has it."""
    stopped = progress.get("resting", {})
    return {role: rule for role, rule in stopped.items() if rule in config.stop_rules_of(role)}


class CheckpointSaver:
    """Keeps the last few checkpoints, the best one, and those that rules ask for."""

    def __init__(
        self,
        run: Path,
        config: Config,
        snapshot: Callable[[], Checkpoint],
        env_steps: int,
        best: Mapping[str, object] | None,
    ) -> None:
        self._checkpoint_manager, self._snapshot = CheckpointManager(run), snapshot
        self._settings: CheckpointConfig = config.checkpoint
        self._rules = [Rule.parse(text) for text in config.checkpoint.when]
        self._statistic = best_statistic(config)
        self.best: dict[str, object] | None = None
        if best is not None and best["statistic"] == self._statistic:
            self.best = dict(best)
        self._unwritten_best: Checkpoint | None = None
        self._recent_bests: deque[Checkpoint] = deque(maxlen=4)
        self._env_steps = env_steps
        self._saved_at = self._best_written_at = time.monotonic()

    def after_round(
        self, metrics: Mapping[str, float], settled: Mapping[str, float], asked: bool, *, due: bool
    ) -> bool:
        """`settled` are the metrics that rules may use. Returns whether a regular save was made.

        One is made if it is `due` for a reason of the caller's, too.
        """
        env_steps, settings = int(metrics["env_steps"]), self._settings
        self._track_best(metrics.get(self._statistic), self._statistic in settled, env_steps)
        if asked or any(rule.holds(settled) for rule in self._rules):
            self._checkpoint_manager.add("rule", self._snapshot(), settings.keep_when)
        every, minutes = settings.every_steps, settings.every_minutes
        due |= bool(every and env_steps // every > self._env_steps // every)
        due |= bool(minutes and time.monotonic() - self._saved_at >= minutes * 60)
        self._env_steps = env_steps
        if due:
            self.save()
        elif time.monotonic() - self._best_written_at > _WRITE_BEST_EVERY_S:
            self._write_best()
        return due

    def save(self) -> Path:
        self._write_best()
        self._saved_at = time.monotonic()
        return self._checkpoint_manager.add("step", self._snapshot(), self._settings.keep)

    def last_good(self, env_steps: int) -> Path | None:
        early = [it for it in self._recent_bests if it.env_steps <= env_steps]
        if early:
            # Training episodes were played before the update that their checkpoint holds.
            back = 1 if self._statistic.startswith("eval/") else min(2, len(early))
            return self._checkpoint_manager.add("good", early[-back], keep=_GOOD_KEPT)
        return self._checkpoint_manager.keep_last_before(env_steps)

    def _track_best(self, value: float | None, settled: bool, env_steps: int) -> None:
        """A mean over a full window outranks any over the first few episodes."""
        if value is None or value != value:
            return
        if self.best is None or (settled, value) >= (self.best["settled"], self.best["value"]):
            self.best = {
                "statistic": self._statistic,
                "value": value,
                "settled": settled,
                "env_steps": env_steps,
            }
            self._unwritten_best = self._snapshot()
            self._recent_bests.append(self._unwritten_best)

    def _write_best(self) -> None:
        """While scores climb, nearly every round is the best, so it waits in memory a little."""
        if self._unwritten_best is not None:
            self._checkpoint_manager.add("best", self._unwritten_best, keep=1)
            self._unwritten_best = None
            self._best_written_at = time.monotonic()
