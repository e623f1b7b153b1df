"""Checks `explain`: its verdict on planted causes, and its top advice against the real gain.

python -m benchmarks.predictions [CASE...]
"""

import shlex
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import podrace
from benchmarks.harness import print_machine, print_table, run_podrace, spread, steady_rate
from benchmarks.workloads import throughput_settings
from podrace.config.layers import assignment_layers, merge, python_layer
from podrace.config.values import untyped
from podrace.core.seeding import RandomStreams

MEASURE_S, REPEATS = 2.5, 3
_FLAGS = {"--set": "", "--workers": "layout.workers=", "--devices": "layout.devices="}
INLINE = {"layout": {"workers": 0}}


def central(workers: int) -> dict[str, Any]:
    return {"layout": {"workers": workers, "inference": "central"}}


def planted(name: str, envs: int, length: int, **kwargs: Any) -> dict[str, Any]:
    env = {"id": f"benchmarks.envs:{name}", "kwargs": kwargs}
    return {"env": env, "rollout": {"envs": envs, "length": length}}


CARTPOLE = {"env": "CartPole-v1", "recipe": False}
_STRAGGLER = planted(
    "Straggler", 8, 32, sleep_s=0.002, slow_seed=RandomStreams(0).seeds("env", [0])[0]
)
_GLANCE = {"hidden": [], "shared_critic": True, "custom": "benchmarks.glance:Glance"}
CASES: dict[str, tuple[str | None, dict[str, Any]]] = {
    "busy env": ("busy_env", planted("Costly", 8, 32, busy_s=0.002) | INLINE),
    "sleeping env": ("waiting_env", planted("Costly", 16, 16, sleep_s=0.005) | central(2)),
    "straggler": ("straggler", _STRAGGLER | central(8)),
    "wide network": ("arithmetic", CARTPOLE | INLINE | {"network": {"hidden": [512, 512]}}),
    "tiny minibatches": (
        "small_minibatches",
        CARTPOLE | INLINE | {"algorithm": {"minibatch_size": 8, "kl_limit": None}},
    ),
    "large observations": (
        "large_observations",
        planted("Frames", 32, 32) | central(1) | {"network": _GLANCE, "algorithm": {"epochs": 1}},
    ),
    "too many workers": ("oversubscribed", CARTPOLE | central(16)),
    "shared device": (
        "shared_device",
        planted("Costly", 4, 32, sleep_s=0.0006)
        | {"algorithm": {"name": "benchmarks.planted:HoldsItsDevice", "epochs": 1}}
        | {"rollout": {"envs": 4, "length": 32, "groups": 1, "lag": 1}}
        | {"layout": {"workers": 0, "devices": "a0_l0"}},
    ),
    "slow transfer": (
        "transfer",
        CARTPOLE | central(2) | {"algorithm": {"name": "benchmarks.planted:SlowLink"}},
    ),
    "small batches for inference": (
        "inference",
        CARTPOLE | INLINE | {"rollout": {"envs": 2, "length": 1024}, "algorithm": {"epochs": 2}},
    ),
    "W64, one central worker": (None, throughput_settings(64) | central(1)),
    "LunarLander-v3, 8 workers": (None, {"env": "LunarLander-v3"} | central(8)),
    "Hopper-v5, no workers": (None, {"env": "Hopper-v5"} | INLINE),
    "simple_tag, no workers": (
        None,
        {"env": "pettingzoo:mpe/simple_tag-v4", "rollout": {"length": 32}} | INLINE,
    ),
}
"""The cause that was planted, and the settings. Real envs have none planted."""


def with_flags(settings: Mapping[str, Any], flags: Sequence[str]) -> dict[str, Any]:
    assignments = [_FLAGS[flag] + it for flag, it in zip(flags[::2], flags[1::2], strict=True)]
    return untyped(merge([python_layer("the case", settings), *assignment_layers(assignments)]))


def measure(settings: Mapping[str, Any]) -> tuple[float, dict[str, Any]]:
    """Return the steps a second, and the explanation."""
    two = "devices" in settings.get("layout", {})
    with tempfile.TemporaryDirectory() as folder:
        outcome = run_podrace(
            {"stop": {"steps": 10**8}, **settings},
            steady_s=MEASURE_S,
            keep_in=Path(folder),
            variables={"JAX_NUM_CPU_DEVICES": "2"} if two else None,
        )
        return steady_rate(outcome.result["metrics"]), podrace.explain(folder)


def main(names: Sequence[str]) -> None:
    rows, errors, gains, unattributed = [], [], [], []
    for name in names:
        cause, settings = CASES[name]
        rate, explanation = measure(settings)
        advice = next((it for it in explanation["changes"] if it["effect"] != "bound"), None)
        explanations, measured = [explanation], []
        for repeat in range(REPEATS if advice else 0):
            if repeat:
                rate, explanation = measure(settings)
                explanations.append(explanation)
            measured.append(measure(with_flags(settings, advice["flags"]))[0] / rate)
        causes = [it["cause"] for it in explanations]
        verdict = ", ".join(f"`{it}`" for it in dict.fromkeys(causes))
        verdict += " (a miss)" * (cause is not None and set(causes) != {cause})
        unattributed += [
            (shares.get("other", 0.0), name, thread)
            for it in explanations
            for thread, shares in it["threads"].items()
        ]
        if advice is None:
            rows.append([name, verdict, "None", "", "", ""])
            continue
        gains.append(statistics.median(measured))
        errors.append(abs((1 - 1 / gains[-1]) / (1 - 1 / advice["speedup"]) - 1))
        flags, predicted = f"`{shlex.join(advice['flags'])}`", f"{advice['speedup']:.2f}"
        rows.append([name, verdict, flags, predicted, spread(measured, 2), f"{errors[-1]:.0%}"])
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    header = ["Case", "Verdict", "Top advice", "Predicted", "Measured", "Error in the time saved"]
    print_table(f"The first run's advice, tried {REPEATS} times", header, rows)
    print(
        f"\n{sum(gain >= 1.3 for gain in gains)} of {len(rows)} gain 1.3 times or more. The median "
        f"error is {statistics.median(errors):.0%}."
    )
    print("The most unattributed time is {:.1%}: {}, {}.".format(*max(unattributed)))


if __name__ == "__main__":
    print_machine()
    main(sys.argv[1:] or list(CASES))
