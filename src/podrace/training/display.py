"""Shows a run's status as plain lines. The terminal's live view uses the same wording."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from podrace.config.schema import StopConfig
from podrace.diagnosis.explanation import headline
from podrace.diagnosis.profile import Profile
from podrace.diagnosis.verdict import Verdict

_SMALLEST_SHARE_SHOWN = 0.005


class TransitionBudget(NamedTuple):
    """The sum of the roles' `max_transitions`, and how much of it is used."""

    used: int
    total: int


class RunStatus(NamedTuple):
    """What a display is told after each round."""

    env_steps: int
    metrics: Mapping[str, float]
    """The round's row of metrics.jsonl."""
    time_shares: Mapping[str, float]
    """The fraction of the wall clock that each kind of work has taken."""
    stop: StopConfig
    roles: Sequence[str]
    """Every role if there are many agents, and otherwise none."""
    fixed_roles: Collection[str]
    transition_budget: TransitionBudget | None
    """None unless every learning role has a limit of its own."""
    evaluation: Mapping[str, float] | None
    """The scores of the latest evaluation."""
    deployed_return: float | None
    profile: Profile
    learning: Callable[[], Verdict]
    """Says how learning is going. It takes too long to call in every round."""


class Display(Protocol):
    """Shows a run to the user."""

    def note(self, text: str) -> None:
        """Show a message that stays."""
        ...

    def update(self, status: RunStatus) -> None: ...

    def close(self) -> None:
        """Show the last status, and leave it there. Notes may still follow."""
        ...


class Silent:
    """A display that shows nothing."""

    def note(self, text: str) -> None:
        pass

    def update(self, status: RunStatus) -> None:
        pass

    def close(self) -> None:
        pass


class PlainLines:
    """A display for logs, pipes and notebooks. Its lines come further apart as the run goes on."""

    def __init__(self) -> None:
        self._next_line_at = 0.0
        self._latest: RunStatus | None = None
        self._latest_is_shown = False
        self._bottleneck: str | None = None
        self._learning_state = "unknown"

    def note(self, text: str) -> None:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        try:
            print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
        except OSError:
            silence_stdout()

    def update(self, status: RunStatus) -> None:
        self._latest = status
        self._latest_is_shown = False
        if time.monotonic() < self._next_line_at:
            return
        self._next_line_at = time.monotonic() + min(60.0, max(2.0, status.metrics["seconds"] / 10))
        self._show(status, over=False)
        learning = status.learning()
        if learning.state not in (self._learning_state, "unknown"):
            self._learning_state = learning.state
            self.note(learning.text)
        bottleneck, line = verdict_of(status)
        if bottleneck != self._bottleneck and learning.state != "stalled":
            self._bottleneck = bottleneck
            self.note(line)

    def close(self) -> None:
        if self._latest is None:
            return
        if not self._latest_is_shown:
            self._show(self._latest, over=True)
        for line in verdict_lines(self._latest):
            self.note(line)

    def _show(self, status: RunStatus, *, over: bool) -> None:
        self._latest_is_shown = True
        shares = ", ".join(f"{kind} {share:.0%}" for kind, share in main_shares(status))
        speed = speed_texts(status, over=over)
        self.note(" | ".join([steps_text(status), *score_texts(status), *speed, shares]))
        for line in role_lines(status):
            self.note(f"  {' | '.join(line)}")


def plain_display(*, quiet: bool) -> Display:
    """Return the display of the Python API."""
    return Silent() if quiet else PlainLines()


def silence_stdout() -> None:
    """Discard all further output. Its reader has gone, which is no reason to lose the run."""
    with contextlib.suppress(OSError, ValueError):
        devnull = os.open(os.devnull, os.O_WRONLY)
        os.dup2(devnull, sys.stdout.fileno())
        os.close(devnull)


def verdict_of(status: RunStatus) -> tuple[str | None, str]:
    """Return the run's bottleneck, and a line that describes it. In warm-up there is neither."""
    try:
        return headline(status.profile) if status.profile.warm else (None, "")
    except Exception as error:  # A fault in the advice must not end the run.
        return "unknown", f"Warning: there is no verdict, as working it out raised {error!r}."


def verdict_lines(status: RunStatus) -> list[str]:
    """Say how learning is going, and then where the time goes. Speed is no help to a stall."""
    learning = status.learning()
    speed = "" if learning.state == "stalled" else verdict_of(status)[1]
    return [learning.text, speed] if speed else [learning.text]


class Completion(NamedTuple):
    """How far a run has come."""

    done: int
    total: int | None
    per_second: float
    unit: str


def completion(status: RunStatus) -> Completion:
    """Measure the run in env steps or in agent steps, whichever it will run out of first."""
    metrics, budget, steps = status.metrics, status.transition_budget, status.stop.steps
    if budget and (not steps or budget.used * steps > status.env_steps * budget.total):
        speed = metrics["transitions_per_second"]
        return Completion(budget.used, budget.total, speed, "agent steps")
    return Completion(status.env_steps, steps, metrics["steps_per_second"], "steps")


def steps_text(status: RunStatus) -> str:
    done, total, _, unit = completion(status)
    return f"{done:,} of {total:,} {unit}" if total else f"{done:,} {unit}"


def score_texts(status: RunStatus) -> list[str]:
    """Describe the returns and the last evaluation. `role_lines` has the returns of many agents."""
    scores, evaluation = status.evaluation or {}, []
    if "win_rate" in scores:
        evaluation = [f"evaluation won {scores['win_rate']:.1%}, lost {scores['loss_rate']:.1%}"]
    elif scores:
        evaluation = [f"evaluation {scores['mean_return']:,.5g}"]
    elif status.deployed_return is not None:
        evaluation = [f"deployed {status.deployed_return:,.5g}"]
    if status.roles:
        return evaluation
    mean_return, *details = _episode_texts(status.metrics)
    return [mean_return, *evaluation, *details]


def role_lines(status: RunStatus) -> list[list[str]]:
    """Return the parts of one line for each role."""
    return [_role_line(status, role) for role in status.roles]


def speed_texts(status: RunStatus, *, over: bool) -> list[str]:
    """Describe the speed and the time gone, and unless the run is `over`, the time left."""
    stop, seconds = status.stop, status.metrics["seconds"]
    done, total, per_second, unit = completion(status)
    speed, elapsed = f"{per_second:,.0f} {unit}/s", f"{format_duration(seconds)} gone"
    if over:
        return [speed, elapsed]
    if not status.profile.warm:
        return ["warming up", elapsed]
    left_s = (total - done) / max(per_second, 1e-9) if total else math.inf
    if stop.minutes:
        left_s = min(left_s, stop.minutes * 60 - seconds)
    if left_s == math.inf:
        return [speed, elapsed]
    left = f"{format_duration(left_s)} left"
    if stop.mean_return is not None or stop.when or stop.episodes:
        left = f"at most {left}"
    return [speed, f"{elapsed}, {left}"]


def main_shares(status: RunStatus) -> list[tuple[str, float]]:
    """Return the kinds of work that take a visible share of the time."""
    shares = status.time_shares.items()
    return [(kind, share) for kind, share in shares if share >= _SMALLEST_SHARE_SHOWN]


def format_duration(seconds: float) -> str:
    minutes, second = divmod(max(0, round(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def _role_line(status: RunStatus, role: str) -> list[str]:
    metrics = _under(f"roles/{role}/", status.metrics)
    if role in status.fixed_roles:
        mode = "fixed"
    elif metrics.get("in_turn", 1) and not metrics.get("stopped"):
        mode = "learning"
    else:
        mode = "frozen"
    line = [f"{role}, {mode}", *_episode_texts(metrics)]
    if "rating" in metrics:
        line.append(f"rating {metrics['rating']:,.0f} +/- {metrics['rating_error']:,.0f}")
    if "elo" in metrics:
        line.append(f"ELO {metrics['elo']:,.1f}")
    if (rate := metrics["decisions_per_step"]) >= 0.25:
        line.append(f"decisions/step {rate:.3g}")
    elif rate:
        line.append(f"decides every {1 / rate:,.0f} steps")
    if "turn_env_steps" in metrics:
        line.append(f"a turn is {metrics['turn_env_steps']:,.0f} steps")
    return line


def _episode_texts(metrics: Mapping[str, float]) -> list[str]:
    if "mean_return" not in metrics:
        return ["no episode has finished"]
    info = [f"{key} {value:.3g}" for key, value in _under("info/", metrics).items()]
    return [f"return {metrics['mean_return']:,.5g}", f"{metrics['episodes']:,} episodes", *info]


def _under(prefix: str, metrics: Mapping[str, float]) -> dict[str, float]:
    """Return the metrics whose names start with `prefix`, without it."""
    return {
        name.removeprefix(prefix): value
        for name, value in metrics.items()
        if name.startswith(prefix)
    }
