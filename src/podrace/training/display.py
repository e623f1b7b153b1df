"""Shows a run's progress as plain lines, in words that the live view shares."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from podrace.diagnosis.explanation import headline
from podrace.training.progress import Progress


class Display(Protocol):
    def note(self, text: str) -> None: ...

    def update(self, progress: Progress) -> None: ...

    def close(self) -> None:
        """Show the last progress for good. Notes may still follow."""
        ...


class Silent:
    def note(self, text: str) -> None:
        """Show nothing."""

    def update(self, progress: Progress) -> None:
        """Show nothing."""

    def close(self) -> None:
        """Show nothing."""


class PlainLines:
    """For logs, pipes and notebooks: a line every few seconds, further apart as the run goes on."""

    def __init__(self) -> None:
        self._due = 0.0
        self._unshown: Progress | None = None
        self._latest: Progress | None = None
        self._cause: str | None = None

    def note(self, text: str) -> None:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        try:
            print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
        except OSError:
            silence_stdout()

    def update(self, progress: Progress) -> None:
        self._unshown = self._latest = progress
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + min(60.0, max(2.0, progress.metrics["seconds"] / 10))
            self._show(over=False)
            cause, line = verdict_of(progress)
            if cause != self._cause:
                self._cause = cause
                self.note(line)

    def close(self) -> None:
        self._show(over=True)
        if self._latest and (line := verdict_of(self._latest)[1]):
            self.note(line)

    def _show(self, *, over: bool) -> None:
        progress, self._unshown = self._unshown, None
        if progress is not None:
            shares = ", ".join(f"{kind} {share:.0%}" for kind, share in main_shares(progress))
            pace = pace_texts(progress, over=over)
            self.note(" | ".join([steps_text(progress), *score_texts(progress), *pace, shares]))
            for line in role_lines(progress):
                self.note(f"  {' | '.join(line)}")


def plain_display(*, quiet: bool) -> Display:
    """Return the display of the Python API."""
    return Silent() if quiet else PlainLines()


def silence_stdout() -> None:
    """Whoever read the output has gone, which is no reason to lose the run."""
    with contextlib.suppress(OSError, ValueError):
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, sys.stdout.fileno())
        os.close(nowhere)


def verdict_of(progress: Progress) -> tuple[str | None, str]:
    """Return what limits the run, and a line that says so. In warm-up there is neither."""
    profile = progress._profile
    try:
        return headline(profile) if profile and profile.warm else (None, "")
    except Exception as error:  # Advice is not worth a run.
        return "unknown", f"Warning: there is no verdict, as working it out raised {error!r}."


class Course(NamedTuple):
    """How far a run is, in whichever unit it will run out of."""

    done: int
    total: int | None
    per_second: float
    unit: str


def course(progress: Progress) -> Course:
    metrics, steps = progress.metrics, progress.config["stop"]["steps"]
    if progress._budget and (
        not steps or progress._budget[0] * steps > progress.env_steps * progress._budget[1]
    ):
        return Course(*progress._budget, metrics["transitions_per_second"], "agent steps")
    return Course(progress.env_steps, steps, metrics["steps_per_second"], "steps")


def steps_text(progress: Progress) -> str:
    done, total, _, unit = course(progress)
    return f"{done:,} of {total:,} {unit}" if total else f"{done:,} {unit}"


def score_texts(progress: Progress) -> list[str]:
    """Where there are many agents, their returns are left to `role_lines`."""
    evaluated = progress._evaluation or {}
    evaluation = [f"evaluation {evaluated['mean_return']:,.5g}"] if evaluated else []
    if "win_rate" in evaluated:
        evaluation = [
            f"evaluation won {evaluated['win_rate']:.1%}, lost {evaluated['loss_rate']:.1%}"
        ]
    if progress._roles:
        return evaluation
    score, *rest = _episode_texts(progress.metrics)
    return [score, *evaluation, *rest]


def role_lines(progress: Progress) -> list[list[str]]:
    lines = []
    for role in progress._roles:
        prefix = f"roles/{role}/"
        own = {
            k.removeprefix(prefix): v for k, v in progress.metrics.items() if k.startswith(prefix)
        }
        state = "learning" if own.get("in_turn", 1) and not own.get("stopped") else "frozen"
        fixed = progress.config["roles"].get(role, {}).get("fixed")
        line = [f"{role}, {'fixed' if fixed else state}", *_episode_texts(own)]
        if "rating" in own:
            line.append(f"rating {own['rating']:,.0f} +/- {own['rating_error']:,.0f}")
        if "elo" in own:
            line.append(f"ELO {own['elo']:,.1f}")
        if rate := own["decisions_per_step"]:
            often = f"decisions/step {rate:.3g}"
            line.append(f"decides every {1 / rate:,.0f} steps" if rate < 0.25 else often)
        if "turn_env_steps" in own:
            line.append(f"a turn is {own['turn_env_steps']:,.0f} steps")
        lines.append(line)
    return lines


def _episode_texts(metrics: Mapping[str, float]) -> list[str]:
    if "mean_return" not in metrics:
        return ["no episode has finished"]
    info = [
        f"{k.removeprefix('info/')} {v:.3g}" for k, v in metrics.items() if k.startswith("info/")
    ]
    return [f"return {metrics['mean_return']:,.5g}", f"{metrics['episodes']:,} episodes", *info]


def pace_texts(progress: Progress, *, over: bool) -> list[str]:
    stop, metrics = progress.config["stop"], progress.metrics
    done, total, per_second, unit = course(progress)
    rate, gone = f"{per_second:,.0f} {unit}/s", duration(metrics["seconds"])
    if over or not (progress._profile and progress._profile.warm):
        return [rate if over else "warming up", f"{gone} gone"]
    left_s = (total - done) / max(per_second, 1e-9) if total else math.inf
    if stop["minutes"]:
        left_s = min(left_s, stop["minutes"] * 60 - metrics["seconds"])
    if left_s == math.inf:
        return [rate, f"{gone} gone"]
    sooner = (
        "at most " if stop["mean_return"] is not None or stop["when"] or stop["episodes"] else ""
    )
    return [rate, f"{gone} gone, {sooner}{duration(left_s)} left"]


def main_shares(progress: Progress) -> list[tuple[str, float]]:
    return [(kind, share) for kind, share in progress.time_shares.items() if share >= 0.005]


def duration(seconds: float) -> str:
    minutes, second = divmod(max(0, round(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"
