"""What limits a run with Godot games, and what to change, in Godot's own terms."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from podrace.config.schema import Config
from podrace.config.targets import GODOT
from podrace.diagnosis.measured_run import MeasuredRun
from podrace.diagnosis.simulators import (
    SimulatorAdvisor,
    Suggestion,
    speedup_with_processes,
    split_wait,
)
from podrace.godot.options import GodotOptions


class GodotFacts(NamedTuple):
    """What the advice needs to know about the config. The fields are stored with the run."""

    editor: bool
    keeps_to_clock: bool


class GodotAdvisor(SimulatorAdvisor):
    subject = "The Godot games"

    @staticmethod
    def collect_facts(config: Config) -> dict[str, Any]:
        options = GodotOptions(**config.env.kwargs)
        editor = config.env.id == GODOT.prefix
        return GodotFacts(editor, keeps_to_clock=editor or not options.fixed_fps)._asdict()

    @staticmethod
    def validate_facts(stored: Any) -> dict[str, Any]:
        return TypeAdapter(GodotFacts).validate_python(stored)._asdict()

    def __init__(self, run: MeasuredRun, facts: Mapping[str, Any]) -> None:
        self._run = run
        self._facts = GodotFacts(**facts)
        self._wait = split_wait(run)

    def mostly_idle(self) -> bool:
        return self._wait.idle > self._wait.total / 2

    def suggestions(self) -> Iterator[Suggestion]:
        if self._facts.editor:
            what = "godot:PATH in place of the editor, which frees the game from the clock"
            yield Suggestion(what, [], _speedup_without(self._wait.total), is_bound=True)
        elif self._facts.keeps_to_clock:
            flags = ["--set", "env.kwargs.fixed_fps=60"]
            speedup = _speedup_without(self._wait.idle)
            yield Suggestion("Free the games from the clock", flags, speedup, is_bound=False)
        else:
            yield self._more_games()
        yield self._more_agents()

    def _more_games(self) -> Suggestion:
        speedups = {factor: speedup_with_processes(self._run, factor) for factor in (2, 4, 8)}
        factor = next(factor for factor in speedups if speedups[8] < 1.2 * speedups[factor])
        games = self._run.facts.work.envs * factor
        flags = ["--set", f"rollout.envs={games}"]
        return Suggestion(f"Run {games} games", flags, speedups[factor], is_bound=False)

    def _more_agents(self) -> Suggestion:
        shares = self._run.profile.time_shares
        per_agent = shares.get("learn", 0.0) + shares.get("record", 0.0)
        per_agent += self._wait.total - self._wait.idle if not self._facts.editor else 0.0
        what = "Four times the agents in the scene"
        return Suggestion(what, [], 4 / (1 + 3 * per_agent), is_bound=True)


def _speedup_without(share: float) -> float:
    return 1 / max(1 - share, 0.01)
