"""The seam for what writes files of its own into a run's folder, as `podrace-learn` does."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from podrace.config.schema import Config
from podrace.core.steps import Statistic
from podrace.core.transitions import Episodes
from podrace.runs.checkpoints import Checkpoint


class RoundReport(NamedTuple):
    metrics: Mapping[str, float]
    episodes: Mapping[str, Episodes]
    statistics: Sequence[Statistic]
    snapshot: Callable[[], Checkpoint]


class RunHook(Protocol):
    def open(self, run: Path, config: Config, resumed: Checkpoint | None) -> None:
        """The run is known to be possible, and the folder is claimed. It need not be empty."""
        ...

    def after_round(self, news: RoundReport) -> bool:
        """Return whether the run is to save a checkpoint now."""
        ...

    def close(self, final: Checkpoint | None, summary: Mapping[str, Any]) -> None:
        """`final` is what the run saved as it ended, for whatever reason."""
        ...
