"""Trains for some seconds after warm-up: python -m benchmarks.timed_run CONFIG RUN SECONDS"""

import math
import sys

import podrace

WARM_UP_ROUNDS = 2


def main(config: str, run_dir: str, steady_s: float) -> None:
    deadline_s = math.inf

    def stop_in_time(progress: podrace.Progress) -> None:
        nonlocal deadline_s
        if progress.metrics["round"] == WARM_UP_ROUNDS:
            deadline_s = progress.metrics["seconds"] + steady_s
        elif progress.metrics["seconds"] >= deadline_s:
            progress.stop()

    podrace.train(config, run_dir=run_dir, callback=stop_in_time)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
