"""How much `tune` improves on the defaults, on envs that have no recipe.

python -m benchmarks.tuning [BUDGET] [ENV...]
"""

import math
import sys
import tempfile
from pathlib import Path

import podrace
from benchmarks.harness import print_machine, print_table, spread

TARGETS = {"InvertedPendulum-v5": 950, "Reacher-v5": -8, "Pusher-v5": -55}


def describe_times(times: list[float | None]) -> str:
    """Format the seconds to the score. A run that never reached it counts as infinite."""
    return spread([seconds or math.inf for seconds in times] or [math.inf], 1)


def main(budget: str = "8m", *envs: str) -> None:
    rows = []
    for env in envs or TARGETS:
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "tuned.yaml")
            result = podrace.tune(env, target_return=TARGETS[env], budget=budget, out=out)
        before = describe_times(result["starting_seconds"])
        after = describe_times(result["tuned_seconds"])
        rows.append([env, TARGETS[env], result["trials"], before, after, result["verdict"]])
        print(result["changes"])
    header = ["Env", "Score", "Trials", "Defaults, seconds", "Tuned, seconds", "Verdict"]
    print_table(f"With a budget of {budget}", header, rows)


if __name__ == "__main__":
    print_machine()
    main(*sys.argv[1:])
