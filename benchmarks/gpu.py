"""Checks that podrace trains correctly on a GPU, then compares its speed with the CPU's.

pip install -e ".[cuda,atari]" && python -m benchmarks.gpu

It takes a few minutes. With no GPU it says why, and exits with 1; --anyway runs on what there is.
"""

import argparse
import sys
from typing import Any

from benchmarks.harness import print_machine, print_table, run_podrace, steady_rate
from benchmarks.workloads import PONG, throughput_settings
from podrace.nets.devices import start_jax, unused_card

WORKLOADS = {
    "W64": throughput_settings(64),
    "W256": throughput_settings(256),
    "W1024": throughput_settings(1024),
    "W256, CartPole in JAX": throughput_settings(256, "jax:CartPole-v1"),
    "Pong": PONG,
}
LAYOUTS = {"cpu": 1, "acpu_l0": 1, "1gpu": 1, "a0_l1": 2, "a0_l01": 2, "a0_l12": 3}
"""Each layout, and how many devices it needs."""
DETERMINISTIC_XLA = {"XLA_FLAGS": "--xla_gpu_deterministic_ops=true"}


def with_layout(settings: dict[str, Any], devices: str, lag: int) -> dict[str, Any]:
    return settings | {
        "layout": {"devices": devices},
        "rollout": settings.get("rollout", {}) | {"lag": lag},
    }


def check(devices: str) -> list[Any]:
    """Return a row: whether CartPole is solved, and whether two runs give the same weights."""
    settings = with_layout({"env": "CartPole-v1", "stop": {"mean_return": 475}}, devices, 1)
    first, second = (run_podrace(settings, variables=DETERMINISTIC_XLA).result for _ in range(2))
    return [devices, first["reached_target"], first["weights_sha256"] == second["weights_sha256"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--anyway", action="store_true")
    parser.add_argument("--workloads", default=";".join(WORKLOADS), help="separated by semicolons")
    arguments = parser.parse_args()
    devices = start_jax()
    if devices[0].platform == "cpu" and not arguments.anyway:
        print(unused_card() or "JAX finds no GPU here.")
        return 1
    print_machine()
    print(f"{len(devices)} of {devices[0].device_kind}")
    layouts = [layout for layout, needed in LAYOUTS.items() if needed <= len(devices)]
    checks = [check(layout) for layout in layouts[1:]]
    print_table("Checks", ["Devices", "Solves CartPole", "Repeats exactly"], checks)

    rows = []
    for name in arguments.workloads.split(";"):
        for layout in layouts:
            runs = [
                run_podrace(with_layout(WORKLOADS[name], layout, lag), steady_s=5).result
                for lag in (0, 1)
            ]
            rates = [f"{steady_rate(summary['metrics']):,.0f}" for summary in runs]
            rows.append(
                [name, layout, *rates, runs[1]["layout"]["placement"], runs[1]["bottleneck"]]
            )
    print_table(
        "Steps a second", ["Workload", "Devices", "Lag 0", "Lag 1", "Placement", "Bottleneck"], rows
    )
    return 0 if all(solved for _, solved, _ in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
