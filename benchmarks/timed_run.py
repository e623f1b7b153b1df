"""Trains for some seconds after warm-up.

python -m benchmarks.timed_run CONFIG RUN SECONDS [WARM_UP_STEPS]
"""

import math
import sys

import podrace

WARM_UP_ROUNDS = 2


def main(config: str, run_dir: str, steady_s: float, warm_up_steps: int = 0) -> None:
    deadline_s = math.inf

    def stop_in_time(progress: podrace.Progress) -> None:
        nonlocal deadline_s
        metrics = progress.metrics
        is_warm = metrics["round"] >= WARM_UP_ROUNDS and metrics["env_steps"] >= warm_up_steps
        if is_warm and deadline_s == math.inf:
            deadline_s = metrics["seconds"] + steady_s
        elif metrics["seconds"] >= deadline_s:
            progress.stop()

    podrace.train(config, run_dir=run_dir, callback=stop_in_time)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), *map(int, sys.argv[4:]))
