"""The throughput of RLtools' PPO, on Gymnasium's Python CartPole.

The layout has "blas" ("mkl" or "openblas") and its "threads". RLtools compiles C++ for each set of
sizes. The builds are kept in its environment, and the result's "compile_s" is the time to get one.

It has only continuous actions, so its policy is a Gaussian whose sign chooses the push. It gets
`FAST_TANH`, its cheaper approximation of tanh. It does not clip gradients.
"""

import hashlib
import os
import platform
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium
from common import Job, ThroughputMeter, read_job, report

BUILDS = Path(sys.prefix, "builds")
BLAS_PACKAGES = {"mkl": "mkl", "openblas": "scipy-openblas32"}


class TwoActionsBySign:
    """An env with two actions, driven by one number. It adds less time than a `Wrapper` would."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, job: Job) -> None:
        env = gymnasium.make(job.env, disable_env_checker=True)
        if env.action_space != gymnasium.spaces.Discrete(2):
            sys.exit(f"RLtools is run only on envs with two actions, which {job.env} is not.")
        self.observation_space = env.observation_space
        self.spec = env.spec
        self.reset = env.reset
        self._step = env.step

    def step(self, action: Any) -> Any:
        return self._step(1 if action.item() > 0 else 0)


def link_with_openblas() -> None:
    """Make RLtools' `-lblas` find SciPy's build of OpenBLAS, whose names have a prefix."""
    import scipy_openblas32

    folder = Path(scipy_openblas32.get_lib_dir())
    link = BUILDS / "libblas.so"
    link.unlink(missing_ok=True)
    link.symlink_to(folder / "libscipy_openblas.so")
    names = [f"-Dcblas_{name}=scipy_cblas_{name}" for name in ("sgemm", "dgemm")]
    os.environ["RL_TOOLS_DISABLE_MKL"] = "1"
    os.environ["RL_TOOLS_COMPILER"] = " ".join(
        ["g++", *names, f"-L{BUILDS}", f"-Wl,-rpath,{folder}"]
    )


def build(job: Job) -> Any:
    """Return the compiled training loop. RLtools reads these variables when it is imported."""
    BUILDS.mkdir(exist_ok=True)
    os.environ["TMPDIR"] = str(BUILDS)
    os.environ["MKL_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(job.layout["threads"])
    if job.layout["blas"] == "openblas":
        link_with_openblas()
    import rltools

    (width,) = set(job.hidden)
    network = {
        "HIDDEN_DIM": width,
        "NUM_LAYERS": len(job.hidden) + 1,
        "ACTIVATION_FUNCTION": {"tanh": "FAST_TANH", "relu": "RELU"}[job.activation],
    }
    settings = {
        **{
            f"{part}_{key}": value for part in ("ACTOR", "CRITIC") for key, value in network.items()
        },
        "N_ENVIRONMENTS": job.envs,
        "ON_POLICY_RUNNER_STEPS_PER_ENV": job.length,
        "BATCH_SIZE": job.minibatch_size,
        "N_EPOCHS": job.epochs,
        "OPTIMIZER_ALPHA": job.learning_rate,
        "GAMMA": job.gamma,
        "LAMBDA": job.gae_lambda,
        "EPSILON_CLIP": job.clip_range,
        "ACTION_ENTROPY_COEFFICIENT": job.entropy_coef,
        "STEP_LIMIT": 10**9,
    }
    # A build uses the instructions of the machine that made it.
    key = repr((settings, job.env, job.layout["blas"], platform.node()))
    return rltools.PPO(
        lambda: TwoActionsBySign(job),
        interface_name=hashlib.sha256(key.encode()).hexdigest()[:16],
        enable_evaluation=False,
        force_blas=True,
        force_recompile=job.recompile,
        **settings,
    )


def main() -> None:
    job = read_job()
    if job.seconds is None:
        sys.exit("RLtools is run only for throughput.")
    started = time.perf_counter()
    loop = build(job)
    compile_s = time.perf_counter() - started
    state = loop.State(job.seed)
    meter = ThroughputMeter(job)
    while not meter.done:
        state.step()
        meter.end_update()
    packages = ["rltools", BLAS_PACKAGES[job.layout["blas"]], "gymnasium"]
    report(packages, compile_s=compile_s, **meter.result)


if __name__ == "__main__":
    main()
