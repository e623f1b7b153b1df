"""What limits a run with Unity players, and what to change, in Unity's own terms."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from podrace.config.schema import Config
from podrace.config.targets import UNITY
from podrace.diagnosis.measured_run import MeasuredRun
from podrace.diagnosis.simulators import (
    SimulatorAdvisor,
    Suggestion,
    speedup_with_processes,
    split_wait,
)
from podrace.unity.options import UnityOptions

_FASTEST_TIME_SCALE = 100
_TRAINER_KEYS = {
    "network.hidden": "network_settings.hidden_units",
    "algorithm.epochs": "hyperparameters.num_epoch",
    "algorithm.minibatch_size": "hyperparameters.batch_size",
}


class UnityFacts(NamedTuple):
    """What the advice needs to know about the config. The fields are stored with the run."""

    editor: bool
    time_scale: float
    num_areas: int
    from_ml_agents: bool
    """Whether the settings came from an ML-Agents file. The advice then uses that file's terms."""
    behaviors: list[str]
    """The behaviors that the file lists. Any other has its `default_settings`."""


class UnityAdvisor(SimulatorAdvisor):
    subject = "The Unity players"

    @staticmethod
    def collect_facts(config: Config) -> dict[str, Any]:
        kwargs = config.env.kwargs
        keys = kwargs.keys() & {"time_scale", "num_areas"}
        options = UnityOptions(**{key: kwargs[key] for key in keys})
        facts = UnityFacts(
            editor=config.env.id == UNITY.prefix,
            time_scale=options.time_scale,
            num_areas=options.num_areas,
            from_ml_agents=config.network.style == "mlagents",
            behaviors=list(config.roles),
        )
        return facts._asdict()

    @staticmethod
    def validate_facts(stored: Any) -> dict[str, Any]:
        return TypeAdapter(UnityFacts).validate_python(stored)._asdict()

    def __init__(self, run: MeasuredRun, facts: Mapping[str, Any]) -> None:
        self._run = run
        self._facts = UnityFacts(**facts)
        self._shares = run.profile.time_shares
        self._wait = split_wait(run)

    def mostly_idle(self) -> bool:
        return self._wait.idle > self._wait.total / 2

    def suggestions(self) -> Iterator[Suggestion]:
        candidates = (
            self._more_players(),
            self._more_workers(),
            self._more_areas(),
            self._faster_time_scale(),
        )
        return filter(None, candidates)

    def reword_flags(self, flags: list[str]) -> list[str]:
        """Name a role's settings as its ML-Agents file does, if that has such a setting."""

        def reword(match: re.Match[str]) -> str:
            role, key, value = match.groups()
            if key not in _TRAINER_KEYS or "." in (role or ""):
                return match[0]
            block = f"behaviors.{role}" if role in self._facts.behaviors else "default_settings"
            return f"{block}.{_TRAINER_KEYS[key]}={value}"

        if not self._facts.from_ml_agents:
            return flags
        return [re.sub(r"^(?:roles\.(.*)\.)?(\w+\.\w+)=\[?(\d+).*", reword, flag) for flag in flags]

    def sac_settings(self, updates_per_transition: float) -> str | None:
        if not self._facts.from_ml_agents:
            return None
        return f"trainer_type: sac and steps_per_update: {1 / updates_per_transition:g}"

    def _more_players(self) -> Suggestion:
        speedups = {factor: speedup_with_processes(self._run, factor) for factor in (2, 4, 8)}
        if self._facts.editor:
            what = "A build in place of the Editor, with --env and --num-envs"
            return Suggestion(what, [], speedups[8], is_bound=True)
        factor = next(factor for factor in speedups if speedups[8] < 1.2 * speedups[factor])
        players = self._run.facts.work.envs * factor
        flags = self._flags("--num-envs", "rollout.envs", players)
        return Suggestion(f"Run {players} players", flags, speedups[factor], is_bound=False)

    def _more_workers(self) -> Suggestion | None:
        facts = self._run.facts
        workers = max(1, facts.layout.workers)
        free_cores = min(facts.work.envs, int(facts.machine.cpus - self._wait.busy_cores))
        if free_cores <= workers:
            return None
        serving = self._shares.get("env", 0.0) - self._wait.total + self._shares.get("record", 0.0)
        return Suggestion(
            f"Serve the players from {free_cores} workers",
            ["--workers", str(free_cores), "--set", f"rollout.groups={free_cores}"],
            speedup=1 / (1 - serving * (1 - workers / free_cores)),
            is_bound=False,
        )

    def _more_areas(self) -> Suggestion:
        per_agent = sum(self._shares.get(kind, 0.0) for kind in ("learn", "record"))
        return Suggestion(
            "Four times the training areas in the scene, or from its TrainingAreaReplicator",
            self._flags("--num-areas", "env.kwargs.num_areas", 4 * self._facts.num_areas),
            speedup=4 / (1 + 3 * per_agent),
            is_bound=True,
        )

    def _faster_time_scale(self) -> Suggestion | None:
        current = self._facts.time_scale
        if current >= _FASTEST_TIME_SCALE:
            return None
        faster = min(_FASTEST_TIME_SCALE, max(20, 4 * current))
        return Suggestion(
            "Raise time_scale",
            self._flags("--time-scale", "env.kwargs.time_scale", faster),
            speedup=1 / (1 - self._wait.idle * (1 - current / faster)),
            is_bound=False,
        )

    def _flags(self, mlagents_flag: str, setting: str, value: float) -> list[str]:
        if self._facts.from_ml_agents:
            return [mlagents_flag, f"{value:g}"]
        return ["--set", f"{setting}={value:g}"]
