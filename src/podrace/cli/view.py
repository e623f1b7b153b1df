"""The live view of a run, for a terminal."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from podrace.training import display as words
from podrace.training.display import Display, PlainLines
from podrace.training.progress import Progress

_REFRESH_S = 0.25
_CHART_ROWS = 8
_WIDEST = 100
_MOST_POINTS = 1024
_BLOCKS = " ▁▂▃▄▅▆▇█"
_COLOURS = {
    "env": "green",
    "inference": "cyan",
    "record": "blue",
    "learn": "magenta",
    "transfer": "yellow",
    "evaluate": "red",
    "compile": "bright_magenta",
    "start": "bright_blue",
}


def choose_display() -> Display:
    console = Console()
    capable = (
        sys.stdout.isatty() and not console.is_dumb_terminal and not console.options.ascii_only
    )
    return LiveView(console) if capable else PlainLines()


@contextmanager
def _terminal_may_be_gone() -> Iterator[None]:
    try:
        yield
    except OSError:
        words.silence_stdout()


class LiveView:
    """Drawn between rounds, by the training thread, so that no other competes with it."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live(console=console, auto_refresh=False)
        self._progress: Progress | None = None
        self._curve: list[float] = []
        self._rounds, self._stride = 0, 1
        self._drawn_at = 0.0
        self._charted = "mean_return"

    def note(self, text: str) -> None:
        with _terminal_may_be_gone():
            self._console.print(Text(text), soft_wrap=True)

    def update(self, progress: Progress) -> None:
        self._progress = progress
        # Where a role plays itself, its return says nothing of its strength.
        alone = len(progress._roles) == 1 and "rating" in progress.metrics
        if (charted := "rating" if alone else "mean_return") != self._charted:
            self._charted, self._curve = charted, []
        if charted in progress.metrics:
            if self._rounds % self._stride == 0:
                self._curve.append(progress.metrics[charted])
            self._rounds += 1
            if len(self._curve) > _MOST_POINTS:
                self._curve, self._stride = self._curve[::2], self._stride * 2
        if time.monotonic() - self._drawn_at >= _REFRESH_S:
            with _terminal_may_be_gone():
                self._live.start()
                self._live.update(self._render(progress, over=False), refresh=True)
            self._drawn_at = time.monotonic()

    def close(self) -> None:
        if self._progress is not None:
            self._live.update(self._render(self._progress, over=True))
        with _terminal_may_be_gone():
            self._live.stop()

    def _render(self, progress: Progress, *, over: bool) -> RenderableType:
        width, stop = min(self._console.width, _WIDEST), progress.config["stop"]
        targets = [] if stop["mean_return"] is None else [f"{stop['mean_return']:,.5g}"]
        scores, (done, total, *_) = words.score_texts(progress), words.course(progress)
        scores += [f"target {target}" for target in (*targets, *stop["when"])]
        whose = f" of {progress._roles[0]}" if progress._roles else ""
        title = f"The mean return of the last {stop['window']:,} episodes{whose}, over the run"
        title = f"The rating{whose}, over the run" if self._charted == "rating" else title
        latest = [progress.metrics[self._charted]] if self._curve else []
        lines = filter(None, [scores, *words.role_lines(progress)])
        return Group(
            Text(""),
            ProgressBar(total=total, completed=done, width=width),
            Text(""),
            Text(" · ".join([words.steps_text(progress), *words.pace_texts(progress, over=over)])),
            *(Text(" · ".join(line), style="bold") for line in lines),
            *[Text(title, style="dim")] * bool(latest),
            *chart(self._curve + latest, width),
            *_shares(progress, width),
            Text(words.verdict_of(progress)[1]),
        )


def chart(values: Sequence[float], width: int) -> list[Text]:
    """Draw the whole curve across the width, with its range on the left."""
    if not values:
        return []
    low, high = min(values), max(values)
    labels = [f"{high:,.4g}", *[""] * (_CHART_ROWS - 2), f"{low:,.4g}"]
    margin = max(map(len, labels))
    columns = max(2, width - margin - 2)
    shown = [values[round(i * (len(values) - 1) / (columns - 1))] for i in range(columns)]
    eighths = [1 + round((v - low) / (high - low or 1) * (8 * _CHART_ROWS - 1)) for v in shown]
    rows = []
    for label, floor in zip(labels, range(8 * (_CHART_ROWS - 1), -1, -8), strict=True):
        blocks = "".join(_BLOCKS[min(8, max(0, height - floor))] for height in eighths)
        rows.append(Text.assemble((f"{label:>{margin}} │", "dim"), (blocks, "green")))
    return rows


def _shares(progress: Progress, width: int) -> list[Text]:
    """A bar, and as much of its legend as fits one line. The largest shares come first."""
    bar, legend, done = Text(), Text("time:"), 0.0
    for kind, share in words.main_shares(progress):
        colour = _COLOURS.get(kind, "bright_black")
        done += share
        bar.append("━" * (round(done * width) - len(bar)), colour)
        if len(legend) + len(entry := f"  {kind} {share:.0%}") <= width:
            legend.append(entry, colour)
    return [bar, legend]
