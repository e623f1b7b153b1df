"""What a simulator's package can add to `podrace explain`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from podrace.config.schema import Config
from podrace.core.steps import SIMULATOR_CPU_S
from podrace.diagnosis.measured_run import MeasuredRun

_ROUND_TRIP_S = 0.4e-3
"""The time that a message takes to a simulator and back, in which neither side is seen to work."""


class Suggestion(NamedTuple):
    """A change to the simulator's own settings."""

    what: str
    flags: list[str]
    speedup: float
    """In agent steps a second."""
    is_bound: bool
    """Whether `speedup` is only an upper bound."""


class SimulatorAdvisor(ABC):
    """Explains one run in the simulator's own terms. A `TargetKind` names its subclass."""

    @staticmethod
    @abstractmethod
    def collect_facts(config: Config) -> dict[str, Any]:
        """Return what the advice needs to know about the config, as JSON to store with the run."""

    @staticmethod
    def validate_facts(stored: Any) -> dict[str, Any]:
        """Return facts that were read from a run. Raise ValueError or TypeError if damaged."""
        return dict(stored)

    @abstractmethod
    def __init__(self, run: MeasuredRun, facts: Mapping[str, Any]) -> None:
        """`facts` are those that `collect_facts` returned."""

    @property
    @abstractmethod
    def subject(self) -> str:
        """The simulator's processes as the plural subject of a sentence: "The Unity players"."""

    @abstractmethod
    def mostly_idle(self) -> bool:
        """Whether those processes are idle for most of the time that the trainer waits for them."""

    @abstractmethod
    def suggestions(self) -> Iterator[Suggestion]: ...

    def reword_flags(self, flags: list[str]) -> list[str]:
        """Return podrace's flags as this run's user would write them."""
        return flags

    def sac_settings(self, updates_per_transition: float) -> str | None:
        """Say how to switch to SAC, if this run's user would not do so with podrace's flags."""
        return None


class WaitShares(NamedTuple):
    """How the trainer's wait for the simulators is spent, as shares of the wall clock."""

    total: float
    """The time in which the trainer waits for the simulators."""
    busy_cores: float
    """The mean number of cores that the simulators keep busy."""
    idle: float
    """The time in which they wait too, for their own clocks. 0 for an editor: unknown."""


def split_wait(run: MeasuredRun) -> WaitShares:
    """Split the time that the trainer spends in env steps without working itself."""
    costs, totals, work = run.costs, run.profile.totals, run.facts.work
    trainer_share = min(1.0, costs.step_cpu_s / (costs.step_s or 1.0))
    total = run.profile.time_shares.get("env", 0.0) * (1 - trainer_share)
    busy_cores = totals.metrics.get(f"env/{SIMULATOR_CPU_S}", 0.0) / totals.seconds
    working = busy_cores / min(work.envs, run.facts.machine.cpus)
    idle = total - working - _ROUND_TRIP_S * work.length / run.round_s
    return WaitShares(total, busy_cores, idle=max(0.0, idle) if busy_cores else 0.0)


def speedup_with_processes(run: MeasuredRun, factor: int) -> float:
    """Return the speedup from `factor` times as many simulators.

    They are waited for together and share each inference. Other costs grow with their number.
    """
    wait = split_wait(run)
    inference = run.profile.time_shares.get("inference", 0.0)
    load = wait.busy_cores / (max(wait.total, 1e-9) * run.facts.machine.cpus)
    slowdown = max(1.0, factor * load) / max(1.0, load)
    return factor / (inference + wait.total * slowdown + factor * (1 - inference - wait.total))


def advisor_of(run: MeasuredRun) -> SimulatorAdvisor | None:
    """Return the advisor of the run's simulator, if it has one."""
    simulator = run.facts.simulator
    if simulator is None or simulator.kind.advisor is None:
        return None
    return simulator.kind.advisor.load()(run, simulator.values)
