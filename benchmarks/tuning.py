"""What `tune` makes of the defaults, on envs that have no recipe.

python -m benchmarks.tuning [BUDGET] [ENV...]
"""

import math
import sys
import tempfile
from pathlib import Path

import podrace
from benchmarks.harness import print_machine, print_table, spread

TARGETS = {"InvertedPendulum-v5": 950, "Reacher-v5": -8, "Pusher-v5": -55}


def main(budget: str = "8m", *envs: str) -> None:
    rows = []
    for env in envs or TARGETS:
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "tuned.yaml")
            result = podrace.tune(env, target_return=TARGETS[env], budget=budget, out=out)
        times = (
            spread([seconds or math.inf for seconds in result[key]] or [math.inf], 1)
            for key in ("starting_seconds", "tuned_seconds")
        )
        rows.append([env, TARGETS[env], result["trials"], *times, result["verdict"]])
        print(result["changes"])
    header = ["Env", "Score", "Trials", "Defaults, seconds", "Tuned, seconds", "Verdict"]
    print_table(f"With a budget of {budget}", header, rows)


if __name__ == "__main__":
    print_machine()
    main(*sys.argv[1:])
