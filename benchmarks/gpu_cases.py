"""The cases of `benchmarks.gpu`: python -m benchmarks.gpu_cases NAME

A case returns one line of results. A check raises if it fails.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import podrace
from benchmarks import on_device
from benchmarks.harness import describe_setup, run_podrace, run_script, steady_rate
from benchmarks.peers import PEERS
from benchmarks.workloads import PONG, as_peer_job, throughput_settings
from podrace.core.machine import usable_cpus

EXPORT_TOLERANCE = 1e-5
QUIET = {"metrics": {"report": False}}


class Case(NamedTuple):
    run: Callable[[], str]
    limit_s: float = 90
    modules: tuple[str, ...] = ()
    """It is skipped unless these are installed."""
    devices: int = 1


def learns(env: str, devices: str, score: float, **settings: Any) -> str:
    stop = {"mean_return": score, "window": 20, "steps": 300_000}
    summary = run_podrace(
        {"env": env, "layout": {"devices": devices}, "stop": stop} | QUIET | settings
    ).result
    assert summary["reached_target"], f"it reached only {summary['mean_return']}"
    return f"{score} in {summary['env_steps']:,} steps; {describe_setup(summary)}"


def resumes(env: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        first = podrace.train(
            env,
            run_dir=Path(folder, "run"),
            layout={"devices": "1gpu"},
            stop={"mean_return": 200},
            quiet=True,
        )
        steps = first.summary["env_steps"]
        stop = {"mean_return": None, "steps": steps + 10_000}
        podrace.resume(first.path, stop=stop, quiet=True)
        score = podrace.evaluate(first.path).mean_return
    assert score > 200, f"after the resume it scores {score}"
    return f"resumed at step {steps:,}, and then scores {score:.0f}"


def repeats_exactly() -> str:
    settings = {
        "env": "jax:CartPole-v1",
        "layout": {"devices": "1gpu"},
        "stop": {"steps": 20_000},
    } | QUIET
    variables = {"XLA_FLAGS": "--xla_gpu_deterministic_ops=true"}
    hashes = {run_podrace(settings, variables=variables).result["weights_sha256"] for _ in range(2)}
    assert len(hashes) == 1, "two runs gave different weights"
    return "the same weights twice"


def exports() -> str:
    """ONNX's reference runtime is NumPy, so it shows whether TF32 has got into `act`."""
    from onnx.reference import ReferenceEvaluator

    settings = {
        "network": {"hidden": [512, 512], "precision": "bfloat16"},
        "stop": {"steps": 20_000},
    }
    obs = np.random.default_rng(0).normal(size=(256, 3)).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        run = podrace.train(
            "jax:Pendulum-v1",
            run_dir=Path(folder, "run"),
            layout={"devices": "1gpu"},
            quiet=True,
            **settings,
        )
        podrace.export_onnx(run.path, Path(folder, "policy.onnx"))
        model = ReferenceEvaluator(str(Path(folder, "policy.onnx")))
        exported = model.run(None, {model.input_names[0]: obs})[0]
        difference = np.abs(exported - podrace.load(run.path).act(obs)).max()
    assert difference < EXPORT_TOLERANCE, f"they differ by {difference:.2g}"
    return f"they differ by {difference:.2g}"


def beside_bare_loop(width: int, envs: int) -> str:
    settings = on_device.jax_cartpole(width, envs) | {"layout": {"devices": "1gpu"}}
    ours, bare = on_device.rates_beside_bare_loop(settings, seconds=3)
    return f"{ours:,.0f} steps a second, and the bare loop {bare:,.0f}: {ours / bare:.2f}"


def to_score(trainer: Callable[..., on_device.Attempt]) -> str:
    return str(trainer(on_device.GPU_TASK, seed=0))


def speed(settings: dict[str, Any]) -> str:
    summary = run_podrace(settings | QUIET, steady_s=4).result
    ends = summary["metrics"][:: summary["workload"]["rounds_per_call"] or 1]
    devices = summary["layout"]["devices"]["learners"][0]
    return f"{steady_rate(ends):,.0f} steps a second on {devices}; {describe_setup(summary)}"


def sb3_speed(settings: dict[str, Any]) -> str:
    layout = {"threads": 1, "subprocesses": True, "device": "auto"}
    job = as_peer_job(settings) | {"peer": "sb3", "layout": layout, "atari": True, "seconds": 4}
    return (
        f"{run_script([PEERS['sb3'].script], job).result['steps_per_second']:,.0f} steps a second"
    )


_LAYOUTS = {"1gpu": 1, "acpu_l0": 1, "a0_l1": 2, "a0_l01": 2, "a0_l12": 3}
"""Each layout, and how many devices it needs."""
_BFLOAT16 = {"network": {"precision": "bfloat16"}}

CHECKS = {
    **{
        f"PPO learns on {layout}": Case(
            partial(learns, "CartPole-v1", layout, 400, rollout={"lag": 1}), devices=count
        )
        for layout, count in _LAYOUTS.items()
    },
    "PPO learns on the device": Case(partial(learns, "jax:CartPole-v1", "1gpu", 400)),
    "PPO learns on two devices": Case(
        partial(learns, "jax:CartPole-v1", "a01_l01", 400), devices=2
    ),
    "PPO learns in bfloat16": Case(partial(learns, "jax:CartPole-v1", "1gpu", 400, **_BFLOAT16)),
    "fast_sac learns on 1gpu": Case(
        partial(learns, "Pendulum-v1", "1gpu", -400, algorithm="fast_sac")
    ),
    "fast_sac learns on the device": Case(
        partial(learns, "jax:Pendulum-v1", "1gpu", -400, algorithm="fast_sac")
    ),
    "dqn learns on the device": Case(
        partial(learns, "jax:CartPole-v1", "1gpu", 150, algorithm="dqn")
    ),
    "A run resumes": Case(partial(resumes, "CartPole-v1")),
    "A run on the device resumes": Case(partial(resumes, "jax:CartPole-v1")),
    "A run repeats exactly": Case(repeats_exactly),
    "An export acts as the policy does": Case(exports, modules=("onnx",)),
}

_PONG = PONG | {
    "rollout": {"envs": 4 * int(usable_cpus())},
    "algorithm": {"minibatch_size": 128 * int(usable_cpus())},
}
_OVERLAPPED_PONG = _PONG | {"rollout": _PONG["rollout"] | {"lag": 1}}
TIMINGS = {
    "W64 in JAX": Case(partial(beside_bare_loop, 64, 128), 60),
    "W256 in JAX": Case(partial(beside_bare_loop, 256, 128), 60),
    "Pong, ALE": Case(partial(speed, _PONG), 60, ("ale_py", "cv2")),
    "Pong, Stable-Baselines3": Case(
        partial(sb3_speed, _PONG), 60, ("ale_py", "cv2", "stable_baselines3")
    ),
    "Brax's ant, podrace": Case(partial(to_score, on_device.podrace_to_score), 90, ("brax",)),
    "Brax's ant, Brax's PPO": Case(partial(to_score, on_device.brax_to_score), 90, ("brax",)),
    "W256 in JAX, 4,096 envs": Case(partial(beside_bare_loop, 256, 4096), 60),
    "Pong, EnvPool": Case(partial(speed, _PONG | {"env": "envpool:Pong-v5"}), 60, ("envpool",)),
    "Pong, ALE, lag 1, bfloat16": Case(
        partial(speed, _OVERLAPPED_PONG | _BFLOAT16), 60, ("ale_py", "cv2")
    ),
    **{
        f"W{width} on {layout}": Case(
            partial(speed, throughput_settings(width) | {"layout": {"devices": layout}}), 45
        )
        for width in (64, 256)
        for layout in ("cpu", "acpu_l0")
    },
}
"""The most wanted come first, because the time may run out."""

if __name__ == "__main__":
    print((CHECKS | TIMINGS)[sys.argv[1]].run())
