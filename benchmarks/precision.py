"""The env steps to a score in bfloat16 and in float32, on the CPU kernels."""

import sys

from benchmarks.harness import one_core_each, run_podrace
from benchmarks.intervals import estimate, ratio
from benchmarks.options import comparison_parser
from benchmarks.page import publish
from benchmarks.workloads import TARGETS
from podrace.native import library
from podrace.native.bfloat16 import product_speedup

CASES = ("ppo", "CartPole-v1"), ("ppo", "Acrobot-v1"), ("fast_sac", "Pendulum-v1")
_WINDOW = 20


def steps_to_score(algorithm: str, env: str, precision: str, seed: int) -> int:
    settings = {
        "env": env,
        "seed": seed,
        "algorithm": algorithm,
        "network": {"hidden": [128, 128], "precision": precision},
        "stop": {"mean_return": TARGETS[env], "window": _WINDOW},
    }
    if algorithm == "fast_sac":  # Its episodes end together, so many envs would hide a difference.
        settings["rollout"] = {"envs": 1, "length": 64}
    summary = run_podrace(settings).result
    if not summary["reached_target"]:
        sys.exit(f"{algorithm} missed its score on {env}, in {precision} with seed {seed}.")
    return summary["env_steps"]


def main() -> None:
    options = comparison_parser(__doc__, turns=6).parse_args()
    if (kernels := library.load("ppo")) is None:
        sys.exit(f"The kernels cannot run here: {library.why_unavailable('ppo')}")
    how = "has" if kernels.has_bfloat16_instructions() else "emulates"
    speed = f"A product is {product_speedup(kernels):.2f} times as fast in it as in float32."
    rows = []
    for algorithm, env in CASES:
        full, short = (
            one_core_each(
                steps_to_score, [(algorithm, env, precision, seed) for seed in range(options.turns)]
            )
            for precision in ("float32", "bfloat16")
        )
        cells = estimate(full).text(), estimate(short).text(), ratio(short, full).text(2)
        rows.append([f"`{algorithm}` on {env}", TARGETS[env], *cells])
    publish(
        "precision",
        ["Case", "Score", "float32", "bfloat16", "Ratio"],
        rows,
        conditions=f"Env steps until the last {_WINDOW} episodes average the score, with two "
        f"layers of 128 units. A cell is the geometric mean of {options.turns} seeds, with its 95% "
        "interval.",
        notes=[f"This CPU {how} bfloat16.", speed],
        page=options.page,
    )


if __name__ == "__main__":
    main()
