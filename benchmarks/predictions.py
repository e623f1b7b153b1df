"""Checks `explain`: its verdict on planted causes, and its top advice against the real gain.

python -m benchmarks.predictions [CASE...]
"""

import shlex
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import podrace
from benchmarks.harness import print_machine, print_table, run_podrace, spread, steady_rate
from benchmarks.workloads import throughput_settings
from podrace.config.layers import assignment_layers, merge, python_layer
from podrace.config.values import infer_types
from podrace.core.seeding import RandomStreams

MEASURE_S = 2.5
REPEATS = 3
_ASSIGNMENT_PREFIXES = {"--set": "", "--workers": "layout.workers=", "--devices": "layout.devices="}
INLINE = {"layout": {"workers": 0}}


def central(workers: int) -> dict[str, Any]:
    return {"layout": {"workers": workers, "inference": "central"}}


def synthetic_env(name: str, envs: int, length: int, **kwargs: Any) -> dict[str, Any]:
    env = {"id": f"benchmarks.envs:{name}", "kwargs": kwargs}
    return {"env": env, "rollout": {"envs": envs, "length": length}}


CARTPOLE = {"env": "CartPole-v1", "recipe": False}
_STRAGGLER = synthetic_env(
    "Straggler", 8, 32, sleep_s=0.002, slow_seed=RandomStreams(0).seeds("env", range(1))[0]
)
_CHEAP_NETWORK = {
    "hidden": [],
    "shared_critic": True,
    "custom": "benchmarks.cheap_encoder:CheapEncoder",
}
CASES: dict[str, tuple[str | None, dict[str, Any]]] = {
    "busy env": ("busy_env", synthetic_env("Costly", 8, 32, busy_s=0.002) | INLINE),
    "sleeping env": ("waiting_env", synthetic_env("Costly", 16, 16, sleep_s=0.005) | central(2)),
    "straggler": ("straggler", _STRAGGLER | central(8)),
    "wide network": ("arithmetic", CARTPOLE | INLINE | {"network": {"hidden": [512, 512]}}),
    "tiny minibatches": (
        "small_minibatches",
        CARTPOLE | INLINE | {"algorithm": {"minibatch_size": 8, "kl_limit": None}},
    ),
    "large observations": (
        "large_observations",
        synthetic_env("Frames", 32, 32)
        | central(1)
        | {"network": _CHEAP_NETWORK, "algorithm": {"epochs": 1}},
    ),
    "too many workers": ("oversubscribed", CARTPOLE | central(16)),
    "shared device": (
        "shared_device",
        synthetic_env("Costly", 4, 32, sleep_s=0.0006)
        | {"algorithm": {"name": "benchmarks.slow_learners:DeviceHoldingPPO", "epochs": 1}}
        | {"rollout": {"envs": 4, "length": 32, "groups": 1, "lag": 1}}
        | {"layout": {"workers": 0, "devices": "a0_l0"}},
    ),
    "slow transfer": (
        "transfer",
        CARTPOLE | central(2) | {"algorithm": {"name": "benchmarks.slow_learners:SlowTransferPPO"}},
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
    """Return the settings as they are after the flags that `explain` advises."""
    pairs = zip(flags[::2], flags[1::2], strict=True)
    assignments = [_ASSIGNMENT_PREFIXES[flag] + value for flag, value in pairs]
    return infer_types(merge([python_layer("the case", settings), *assignment_layers(assignments)]))


def measure(settings: Mapping[str, Any]) -> tuple[float, dict[str, Any]]:
    """Return the steps a second, and the explanation."""
    needs_two_devices = "devices" in settings.get("layout", {})
    with tempfile.TemporaryDirectory() as folder:
        outcome = run_podrace(
            {"stop": {"steps": 10**8}, **settings},
            steady_s=MEASURE_S,
            keep_in=Path(folder),
            variables={"JAX_NUM_CPU_DEVICES": "2"} if needs_two_devices else None,
        )
        return steady_rate(outcome.result["metrics"]), podrace.explain(folder)


class Trial(NamedTuple):
    """The runs of one case, with and without the advice of its first run."""

    explanations: list[dict[str, Any]]
    advice: dict[str, Any] | None
    speedups: list[float]


def try_top_advice(settings: Mapping[str, Any]) -> Trial:
    rate, explanation = measure(settings)
    explanations = [explanation]
    changes = [change for change in explanation["changes"] if change["effect"] != "bound"]
    if not changes:
        return Trial(explanations, advice=None, speedups=[])
    advice = changes[0]
    speedups = []
    for repeat in range(REPEATS):
        if repeat:
            rate, explanation = measure(settings)
            explanations.append(explanation)
        advised_rate, _ = measure(with_flags(settings, advice["flags"]))
        speedups.append(advised_rate / rate)
    return Trial(explanations, advice, speedups)


def describe_verdicts(trial: Trial, planted_cause: str | None) -> str:
    causes = list(dict.fromkeys(explanation["cause"] for explanation in trial.explanations))
    text = ", ".join(f"`{cause}`" for cause in causes)
    if planted_cause is not None and causes != [planted_cause]:
        text += " (a miss)"
    return text


def main(names: Sequence[str]) -> None:
    rows = []
    errors = []
    gains = []
    unattributed = []
    for name in names:
        cause, settings = CASES[name]
        trial = try_top_advice(settings)
        verdict = describe_verdicts(trial, cause)
        unattributed += [
            (shares.get("other", 0.0), name, thread)
            for explanation in trial.explanations
            for thread, shares in explanation["threads"].items()
        ]
        if trial.advice is None:
            rows.append([name, verdict, "None", "", "", ""])
            continue
        gain = statistics.median(trial.speedups)
        predicted = trial.advice["speedup"]
        error = abs((1 - 1 / gain) / (1 - 1 / predicted) - 1)
        gains.append(gain)
        errors.append(error)
        flags = f"`{shlex.join(trial.advice['flags'])}`"
        row = [name, verdict, flags, f"{predicted:.2f}", spread(trial.speedups, 2), f"{error:.0%}"]
        rows.append(row)
        print(*row, sep=" | ", file=sys.stderr, flush=True)
    header = ["Case", "Verdict", "Top advice", "Predicted", "Measured", "Error in the time saved"]
    print_table(f"The first run's advice, tried {REPEATS} times", header, rows)
    print(
        f"\n{sum(gain >= 1.3 for gain in gains)} of {len(rows)} gain 1.3 times or more. The median "
        f"error is {statistics.median(errors):.0%}."
    )
    share, name, thread = max(unattributed)
    print(f"The most unattributed time is {share:.1%}: {name}, {thread}.")


if __name__ == "__main__":
    print_machine()
    main(sys.argv[1:] or list(CASES))
