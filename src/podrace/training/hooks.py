"""The seam for code that writes its own files into a run's folder, as `podrace-learn` does."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from podrace.config.schema import Config
from podrace.core.steps import Statistic
from podrace.core.transitions import Episodes
from podrace.runs.checkpoints import Checkpoint


class RoundReport(NamedTuple):
    """What a hook is told after each round."""

    metrics: Mapping[str, float]
    """The round's row of metrics.jsonl."""
    episodes: Mapping[str, Episodes]
    """Each role's episodes that finished in the round."""
    statistics: Sequence[Statistic]
    """What the envs themselves reported."""
    snapshot: Callable[[], Checkpoint]
    """Returns the run's state as it is now."""


class RunHook(Protocol):
    """Is called as a run starts, after each of its rounds, and as it ends."""

    def open(self, run: Path, config: Config, resumed: Checkpoint | None) -> None:
        """Prepare the folder, which may hold an earlier run. The settings have been checked."""
        ...

    def after_round(self, report: RoundReport, /) -> bool:
        """Return whether the run is to save a checkpoint now."""
        ...

    def close(self, final: Checkpoint | None, summary: Mapping[str, Any]) -> None:
        """`final` is what the run saved as it ended, or None if it could not be saved."""
        ...
