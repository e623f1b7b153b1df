"""podrace with its CPU kernels against podrace without them, end to end."""

import argparse
import importlib.util
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import run_podrace, steady_rate
from benchmarks.options import add_names, add_seconds, comparison_parser
from benchmarks.page import not_run, publish
from benchmarks.turns import COLUMNS, Turn, describe_timing, describe_turns, speed_cells, take_turns
from benchmarks.workloads import PONG, throughput_settings
from podrace.native.library import why_unavailable

REFERENCE = "`kernels: true`"
REPLAY_WARM_UP_STEPS = 1000


class Case(NamedTuple):
    label: str
    settings: dict[str, Any]
    has_replay: bool = False
    """Its speed is then in gradient steps, which begin only once the replay has filled a little."""


def replay_case(algorithm: str, env: str) -> Case:
    settings = {
        "env": env,
        "recipe": False,
        "algorithm": {"name": algorithm, "warmup": REPLAY_WARM_UP_STEPS},
        "stop": {"steps": 10**8},
    }
    return Case(f"`{algorithm}` on {env}, updates", settings, has_replay=True)


def grid_settings(encoder: str) -> dict[str, Any]:
    settings = throughput_settings(64, "benchmarks.envs:Grid")
    settings["network"]["encoder"] = encoder
    settings["rollout"]["envs"] = 32
    settings["algorithm"]["minibatch_size"] = 512
    return settings


CASES = {
    "W64": Case("W64, steps", throughput_settings(64)),
    "W256": Case("W256, steps", throughput_settings(256)),
    "fast_sac": replay_case("fast_sac", "Pendulum-v1"),
    "dqn": replay_case("dqn", "CartPole-v1"),
    "grid": Case("Grid through the `small` encoder, steps", grid_settings("small")),
    "pong": Case("Pong, steps", PONG),
}


def update_rate(metrics: Sequence[Mapping[str, float]], after_steps: int) -> float:
    """Return the gradient steps a second of wall-clock time, from `after_steps` env steps on."""
    first = next(row for row in metrics if row["env_steps"] >= after_steps)
    last = metrics[-1]
    return (last["learn/updates"] - first["learn/updates"]) / (last["seconds"] - first["seconds"])


def measure(
    settings: Mapping[str, Any],
    turn: int,
    *,
    has_replay: bool,
    seconds: float,
    checkout: Path | None = None,
) -> Turn:
    after_steps = 2 * REPLAY_WARM_UP_STEPS if has_replay else 0
    summary, _, peak_bytes = run_podrace(
        {**settings, "seed": turn},
        steady_s=seconds,
        warm_up_steps=after_steps,
        variables={"PYTHONPATH": str(checkout / "src")} if checkout else None,
    )
    metrics = summary["metrics"]
    return Turn(
        update_rate(metrics, after_steps) if has_replay else steady_rate(metrics), peak_bytes
    )


def contenders(name: str, options: argparse.Namespace) -> dict[str, Callable[[int], Turn]]:
    settings = CASES[name].settings
    run = partial(measure, has_replay=CASES[name].has_replay, seconds=options.seconds)
    rows = {REFERENCE: partial(run, settings | {"kernels": True})}
    if options.without_kernels:
        rows["`kernels: false`"] = partial(run, settings | {"kernels": False})
    if options.checkout:
        label = describe_checkout(options.checkout)
        rows[label] = partial(run, settings, checkout=options.checkout)
    if name == "grid":
        rows["Flattened, `kernels: true`"] = partial(run, grid_settings("flat"))
    return rows


def checkout_path(text: str) -> Path:
    """Without this check, a wrong path would silently measure the installed podrace again."""
    path = Path(text).resolve()
    if not (path / "src/podrace/__init__.py").exists():
        raise argparse.ArgumentTypeError(
            f"{text} has no src/podrace. Give a checkout's top folder."
        )
    return path


def describe_checkout(path: Path) -> str:
    command = ["git", "-C", str(path), "describe", "--always", "--dirty"]
    commit = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    return f"Commit {commit}" if commit and (path / ".git").exists() else f"Checkout {path.name}"


def main() -> None:
    parser = comparison_parser(__doc__, turns=5)
    add_seconds(parser, 3)
    add_names(parser, "--cases", CASES, may_be_empty=False)
    parser.add_argument(
        "--checkout", type=checkout_path, help="add a row for the podrace in this folder"
    )
    parser.add_argument(
        "--without-kernels",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="whether there is a row for kernels: false",
    )
    options = parser.parse_args()
    if reason := why_unavailable("ppo") or why_unavailable("replay"):
        sys.exit(f"The kernels cannot run here: {reason}")
    if "pong" in options.cases and not all(map(importlib.util.find_spec, ("ale_py", "cv2"))):
        print("Pong is left out, as it needs the atari extra.", file=sys.stderr)
        options.cases.remove("pong")

    rows = []
    for done, name in enumerate(options.cases, start=1):
        results = take_turns(contenders(name, options), options.turns)
        rows += [
            [CASES[name].label, label, *speed_cells(turns, results[REFERENCE])]
            for label, turns in results.items()
        ]
        # The table is written after each case, so a run that is interrupted keeps what it has.
        publish(
            "kernels",
            ["Case", "Setting", "Per second", *COLUMNS],
            rows,
            conditions=f"{describe_timing(options.seconds)} {describe_turns(options.turns)}",
            notes=not_run(CASES, options.cases[:done]),
            page=options.page,
        )


if __name__ == "__main__":
    main()
