"""Brax's own PPO, until the mean return of its last 100 training episodes reaches a score.

The job has "env", "backend", "score", "seconds", "seed", and "ppo", the arguments of `train`.
"""

import json
import os
import sys
import time
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from brax import envs
from brax.training.agents.ppo import networks, train


def put_replicated(tree: Any, devices: list[Any]) -> Any:
    """Brax 0.14 calls `jax.device_put_replicated`, which JAX 0.10 has removed."""
    sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), ("x",)), jax.P("x"))
    return jax.tree.map(lambda x: jax.device_put(jnp.stack([x] * len(devices)), sharding), tree)


def main(job: dict[str, Any]) -> None:
    started = time.perf_counter()
    jax.device_put_replicated = put_replicated
    if jax.__version_info__ < (0, 11):  # podrace compiles physics with this too.
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_use_fusion_emitters=false"

    def stop_at_score(steps: int, metrics: dict[str, float]) -> None:
        score = float(metrics.get("episode/sum_reward", "nan"))
        reached = score >= job["score"]
        if reached or time.perf_counter() - started > job["seconds"]:
            print(
                json.dumps({"reached": reached, "env_steps": int(steps), "score": score}),
                flush=True,
            )
            os._exit(0)  # This is a callback inside the compiled loop, which cannot be stopped.

    settings = dict(job["ppo"])
    if hidden := settings.pop("hidden", None):
        sizes = {"policy_hidden_layer_sizes": hidden, "value_hidden_layer_sizes": hidden}
        settings["network_factory"] = partial(networks.make_ppo_networks, **sizes)
    train.train(
        envs.get_environment(job["env"], backend=job["backend"]),
        num_timesteps=10**9,
        episode_length=1000,
        max_devices_per_host=1,
        normalize_observations=True,
        run_evals=False,
        log_training_metrics=True,
        progress_fn=stop_at_score,
        seed=job["seed"],
        **settings,
    )


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
