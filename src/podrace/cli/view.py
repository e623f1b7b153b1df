"""The live view of a run, for a terminal."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from podrace.training import display
from podrace.training.display import Display, PlainLines, RunStatus

_REFRESH_S = 0.25
_CHART_ROWS = 8
_MAX_WIDTH = 100
_MAX_POINTS = 1024
_BLOCKS = " ▁▂▃▄▅▆▇█"
_COLOURS = {
    "env": "green",
    "inference": "cyan",
    "record": "blue",
    "learn": "magenta",
    "device": "bright_cyan",
    "transfer": "yellow",
    "evaluate": "red",
    "compile": "bright_magenta",
    "start": "bright_blue",
}


def choose_display() -> Display:
    """Return the live view if stdout is a terminal that can draw it, and plain lines otherwise."""
    console = Console()
    can_draw = (
        sys.stdout.isatty() and not console.is_dumb_terminal and not console.options.ascii_only
    )
    return LiveView(console) if can_draw else PlainLines()


@contextmanager
def _ignore_closed_terminal() -> Iterator[None]:
    """Let the run go on without output if its terminal has been closed."""
    try:
        yield
    except OSError:
        display.silence_stdout()


class LiveView:
    """A `Display` that redraws a progress bar, a learning curve and the time shares.

    The training thread draws it between rounds, so that no other thread competes with training.
    """

    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live(console=console, auto_refresh=False)
        self._status: RunStatus | None = None
        self._drawn_at = 0.0
        self._charted_metric = "mean_return"
        self._curve: list[float] = []
        self._rounds = 0
        self._rounds_per_point = 1

    def note(self, text: str) -> None:
        with _ignore_closed_terminal():
            self._console.print(Text(text), soft_wrap=True)

    def update(self, status: RunStatus) -> None:
        self._status = status
        self._extend_curve(status)
        if time.monotonic() - self._drawn_at >= _REFRESH_S:
            with _ignore_closed_terminal():
                self._live.start()
                self._live.update(self._render(status, over=False), refresh=True)
            self._drawn_at = time.monotonic()

    def close(self) -> None:
        if self._status is not None:
            self._live.update(self._render(self._status, over=True))
        with _ignore_closed_terminal():
            self._live.stop()

    def _extend_curve(self, status: RunStatus) -> None:
        """Add the round's score to the curve, and drop every other point if there are too many."""
        # When a role plays against itself, its return does not show how strong it is.
        plays_itself = len(status.roles) == 1 and "rating" in status.metrics
        metric = "rating" if plays_itself else "mean_return"
        if metric != self._charted_metric:
            self._charted_metric = metric
            self._curve = []
        if metric not in status.metrics:
            return
        if self._rounds % self._rounds_per_point == 0:
            self._curve.append(status.metrics[metric])
        self._rounds += 1
        if len(self._curve) > _MAX_POINTS:
            self._curve = self._curve[::2]
            self._rounds_per_point *= 2

    def _render(self, status: RunStatus, *, over: bool) -> RenderableType:
        width = min(self._console.width, _MAX_WIDTH)
        completion = display.completion(status)
        return Group(
            Text(""),
            ProgressBar(total=completion.total, completed=completion.done, width=width),
            Text(""),
            Text(" · ".join([display.steps_text(status), *display.speed_texts(status, over=over)])),
            *_score_lines(status),
            *self._curve_lines(status, width),
            *_time_share_lines(status, width),
            *map(Text, display.verdict_lines(status)),
        )

    def _curve_lines(self, status: RunStatus, width: int) -> list[Text]:
        if not self._curve:
            return []
        of_role = f" of {status.roles[0]}" if status.roles else ""
        if self._charted_metric == "rating":
            subject = "The rating"
        else:
            subject = f"The mean return of the last {status.stop.window:,} episodes"
        title = Text(f"{subject}{of_role}, over the run", style="dim")
        return [title, *chart([*self._curve, status.metrics[self._charted_metric]], width)]


def chart(values: Sequence[float], width: int) -> list[Text]:
    """Draw the whole curve across the width, with its range on the left."""
    low = min(values)
    high = max(values)
    labels = [f"{high:,.4g}", *[""] * (_CHART_ROWS - 2), f"{low:,.4g}"]
    margin = max(map(len, labels))
    columns = max(2, width - margin - 2)
    samples = [values[round(i * (len(values) - 1) / (columns - 1))] for i in range(columns)]
    # A height is in eighths of a row, as the block characters are.
    heights = [
        1 + round((sample - low) / (high - low or 1) * (8 * _CHART_ROWS - 1)) for sample in samples
    ]
    rows = []
    for label, floor in zip(labels, range(8 * (_CHART_ROWS - 1), -1, -8), strict=True):
        blocks = "".join(_BLOCKS[min(8, max(0, height - floor))] for height in heights)
        rows.append(Text.assemble((f"{label:>{margin}} │", "dim"), (blocks, "green")))
    return rows


def _score_lines(status: RunStatus) -> list[Text]:
    """Return a line with the scores and the targets, and a line for each role."""
    scores = display.score_texts(status)
    if status.stop.mean_return is not None:
        scores.append(f"target {status.stop.mean_return:,.5g}")
    scores += [f"target {rule}" for rule in status.stop.when]
    lines = [scores, *display.role_lines(status)]
    return [Text(" · ".join(line), style="bold") for line in lines if line]


def _time_share_lines(status: RunStatus, width: int) -> list[Text]:
    """Return a bar of the time shares, largest first, and as much of its legend as fits a line."""
    bar = Text()
    legend = Text("time:")
    total_share = 0.0
    for kind, share in display.main_shares(status):
        colour = _COLOURS.get(kind, "bright_black")
        total_share += share
        bar.append("━" * (round(total_share * width) - len(bar)), colour)
        entry = f"  {kind} {share:.0%}"
        if len(legend) + len(entry) <= width:
            legend.append(entry, colour)
    return [bar, legend]
