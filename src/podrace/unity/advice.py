"""What limits a run with Unity players, and what to change, in Unity's own terms."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from podrace.core.steps import PLAYERS_CPU
from podrace.diagnosis.facts import UnityFacts
from podrace.diagnosis.measured import Measured

_ROUND_TRIP_S = 0.4e-3
"""A message's way to a player and back, during which neither side is seen to work."""
_FASTEST_TIME_SCALE = 100
_TRAINER_KEYS = {
    "network.hidden": "network_settings.hidden_units",
    "algorithm.epochs": "hyperparameters.num_epoch",
    "algorithm.minibatch_size": "hyperparameters.batch_size",
}


class Waiting(NamedTuple):
    """As shares of the wall clock."""

    total: float
    """In which the trainer waits for the players."""
    players_cpu: float
    """The cores that they keep busy, on average."""
    idle: float
    """In which they too only wait, for their own clocks. Unknown, and 0, for the Editor."""


def waiting(run: Measured) -> Waiting:
    costs, sums, work = run.costs, run.profile.sums, run.facts.work
    own = min(1.0, costs.step_cpu_s / (costs.step_s or 1.0))
    total = run.profile.time_shares.get("env", 0.0) * (1 - own)
    cpu = sums.metrics.get(f"env/{PLAYERS_CPU}", 0.0) / sums.seconds
    working = cpu / min(work.envs, run.facts.machine.cpus)
    idle = total - working - _ROUND_TRIP_S * work.length / run.round_s
    return Waiting(total, cpu, max(0.0, idle) if cpu else 0.0)


def suggestions(run: Measured, unity: UnityFacts) -> Iterator[tuple[str, list[str], float, bool]]:
    """Yield each change, its flags, its gain in agent steps a second, and if that is a bound."""
    shares, wait, envs = run.profile.time_shares, waiting(run), run.facts.work.envs
    shared = shares.get("inference", 0.0)
    crowding = wait.players_cpu / (max(wait.total, 1e-9) * run.facts.machine.cpus)

    def flags(key: str, setting: str, value: float) -> list[str]:
        theirs = [f"--{key.replace('_', '-')}", f"{value:g}"]
        return theirs if unity.from_ml_agents else ["--set", f"{setting}={value:g}"]

    def with_players(times: int) -> float:
        """They wait together, and share each call of the network. All else grows with them."""
        slower = max(1.0, times * crowding) / max(1.0, crowding)
        return times / (shared + wait.total * slower + times * (1 - shared - wait.total))

    times = next(it for it in (2, 4, 8) if with_players(8) < 1.2 * with_players(it))
    if unity.editor:
        yield "A build in place of the Editor, with --env and --num-envs", [], with_players(8), True
    else:
        more = flags("num_envs", "rollout.envs", envs * times)
        yield f"Run {envs * times} players", more, with_players(times), False
    free = min(envs, int(run.facts.machine.cpus - wait.players_cpu))
    if free > max(1, run.facts.layout.workers):
        own = shares.get("env", 0.0) - wait.total + shares.get("record", 0.0)
        gain = 1 / (1 - own * (1 - max(1, run.facts.layout.workers) / free))
        spread = ["--workers", str(free), "--set", f"rollout.groups={free}"]
        yield f"Serve the players from {free} workers", spread, gain, False
    each = sum(shares.get(kind, 0.0) for kind in ("learn", "record"))
    areas = flags("num_areas", "env.kwargs.num_areas", 4 * unity.num_areas)
    what = "Four times the training areas in the scene, or from its TrainingAreaReplicator"
    yield what, areas, 4 / (1 + 3 * each), True
    if unity.time_scale < _FASTEST_TIME_SCALE:
        scale = min(_FASTEST_TIME_SCALE, max(20, 4 * unity.time_scale))
        gain = 1 / (1 - wait.idle * (1 - unity.time_scale / scale))
        yield "Raise time_scale", flags("time_scale", "env.kwargs.time_scale", scale), gain, False


def reworded(flags: list[str], unity: UnityFacts) -> list[str]:
    """Name a role's settings as its ML-Agents file does, where that has them."""

    def reword(found: re.Match[str]) -> str:
        role, key, value = found.groups()
        block = f"behaviors.{role}" if role in unity.behaviors else "default_settings"
        known = key in _TRAINER_KEYS and "." not in (role or "")
        return f"{block}.{_TRAINER_KEYS[key]}={value}" if known else found[0]

    pattern = r"^(?:roles\.(.*)\.)?(\w+\.\w+)=\[?(\d+).*"
    return [re.sub(pattern, reword, it) for it in flags] if unity.from_ml_agents else flags
