"""What a simulator's package can add to `podrace explain`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from podrace.config.schema import Config
from podrace.diagnosis.measured_run import MeasuredRun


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


def advisor_of(run: MeasuredRun) -> SimulatorAdvisor | None:
    """Return the advisor of the run's simulator, if it has one."""
    simulator = run.facts.simulator
    if simulator is None or simulator.kind.advisor is None:
        return None
    return simulator.kind.advisor.load()(run, simulator.values)
