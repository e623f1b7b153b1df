"""Does `auto` pick a layout within 15% of the best one chosen by hand?

python -m benchmarks.auto_layout [--repeats N]
"""

import argparse
import statistics

from benchmarks.harness import print_machine, print_table, run_podrace, spread, steady_rate
from podrace.core.machine import usable_cpus

CORES = int(usable_cpus())
MEASURE_S = 2


def costly(**kwargs: float) -> dict:
    return {"id": "benchmarks.envs:Costly", "kwargs": kwargs}


CASES = {
    "CartPole, 128 envs": (
        "CartPole-v1",
        {"envs": 128, "length": 64},
        {"local": [CORES], "central": [CORES]},
    ),
    "2 ms of CPU, 16 envs": (
        costly(busy_s=0.002),
        {"envs": 16, "length": 16},
        {"local": [CORES], "central": [CORES, 2 * CORES]},
    ),
    "5 ms asleep, 16 envs": (
        costly(sleep_s=0.005),
        {"envs": 16, "length": 16},
        {"local": [2], "central": [8, 16]},
    ),
}


def measure(env: object, rollout: dict, layout: dict) -> tuple[float, str]:
    """Plan for ten million steps, and measure a few seconds of them."""
    settings = {"env": env, "recipe": False, "rollout": rollout, "layout": layout}
    summary = run_podrace(settings | {"stop": {"steps": 10**7}}, steady_s=MEASURE_S).result
    return steady_rate(summary["metrics"]), "{placement} {workers}".format(**summary["layout"])


def main(repeats: int = 3) -> None:
    rows = []
    for name, (env, rollout, counts) in CASES.items():
        layouts = [{"workers": "auto"}, {"workers": 0}]
        layouts += [{"workers": n, "inference": place} for place, ns in counts.items() for n in ns]
        turns = [[measure(env, rollout, layout) for layout in layouts] for _ in range(repeats)]
        auto, *by_hand = ([rate for rate, _ in runs] for runs in zip(*turns, strict=True))
        names = [label for _, label in turns[0][1:]]
        best = max(range(len(by_hand)), key=lambda i: statistics.median(by_hand[i]))
        chosen = ", ".join(sorted({turn[0][1] for turn in turns}))
        share = statistics.median(auto) / statistics.median(by_hand[best])
        others = "; ".join(
            f"{names[i]}: {statistics.median(rates):,.0f}"
            for i, rates in enumerate(by_hand)
            if i != best
        )
        rows.append(
            [
                name,
                f"{chosen}: {spread(auto)}",
                f"{names[best]}: {spread(by_hand[best])}",
                f"{share:.2f}",
                others,
            ]
        )
    header = ["Env", "`auto`", "Best by hand", "Ratio", "Others by hand"]
    print_table(f"Steps a second by placement and workers, median of {repeats}", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    print_machine()
    main(parser.parse_args().repeats)
