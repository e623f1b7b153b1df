"""Trains for some seconds after warm-up: python -m benchmarks.timed_run CONFIG RUN SECONDS"""

import sys

import podrace

WARM_UP_ROUNDS = 2


def main(config: str, run_dir: str, steady_s: float) -> None:
    warm_at = []

    def stop_in_time(progress: podrace.Progress) -> None:
        if progress.metrics["round"] == WARM_UP_ROUNDS:
            warm_at.append(progress.metrics["seconds"])
        elif warm_at and progress.metrics["seconds"] >= warm_at[0] + steady_s:
            progress.stop()

    podrace.train(config, run_dir=run_dir, callback=stop_in_time)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
