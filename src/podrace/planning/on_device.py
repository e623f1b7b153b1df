"""Decides whether a JAX env's rounds can stay on the device, and how many go in one call."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from podrace.config.algorithms import ALGORITHMS, traits_of
from podrace.config.schema import Config
from podrace.core.steps import SOLE_ROLE
from podrace.diagnosis.footprint import Footprint
from podrace.envs.probe import Probe
from podrace.planning.hindsight import uses_hindsight
from podrace.planning.sizing import RolloutSize

if TYPE_CHECKING:
    from podrace.nets.devices import Devices

_CPU_ITERATIONS = 128
_ACCELERATOR_ITERATIONS = 512
"""About this many env steps and gradient steps, one after another, repay the cost of a call."""
_MOST_ROUNDS = 32
_MOST_KEPT_BYTES = 200e6
"""A call keeps the learner's state after each of its rounds."""


def why_not_on_device(
    config: Config, probe: Probe, size: RolloutSize, footprint: Footprint, devices: Devices
) -> str | None:
    """Name the first setting that needs the host in every round, if there is one."""
    from podrace.nets.backends import replay_room_bytes

    settings = config.algorithm_of(SOLE_ROLE)
    traits = traits_of(settings)
    spec = probe.roles[SOLE_ROLE]
    count = len(devices.learners)
    replay_room = count * replay_room_bytes(devices.learners)
    applies = {
        "the learner is your own": settings.name not in ALGORITHMS,
        f"{settings.name} learns from whole episodes": traits.critic == "none",
        f"{settings.name} has a critic for teams": traits.team is not None,
        "there are reward signals": bool(traits.signals),
        "algorithm.cloning is set": traits.cloning is not None,
        "algorithm.horizon is set": traits.horizon is not None,
        "algorithm.batch_size is not one round": traits.batch_size
        not in (None, size.envs * size.length),
        "hindsight replay calls the env's compute_reward": uses_hindsight(
            config, probe, SOLE_ROLE, spec
        ),
        "algorithm.save_replay is on": traits.saves_replay,
        "the replay holds under four rounds": 0 < traits.replay_rows < 4 * size.envs * size.length,
        "the replay does not fit on the device": footprint.replay_bytes > replay_room
        and not devices.use().learners_on_cpu,
        "rollout.first_ready or weights_timeout_s is set": config.rollout.timing_matters,
        "there are several learner hosts": config.layout.learners > 1,
        "the actors and the learners have different devices": devices.actors != devices.learners,
        f"{size.envs} envs do not divide between {count} devices": size.envs % count != 0,
    }
    return next((reason for reason, holds in applies.items() if holds), None)


def rounds_per_call(
    config: Config, size: RolloutSize, footprint: Footprint, devices: Devices
) -> int:
    """This depends on no measurement, so the same settings always compile the same program."""
    traits = traits_of(config.algorithm_of(SOLE_ROLE))
    round_steps = size.envs * size.length
    iterations = size.length + round_steps * traits.gradient_steps_per_transition(round_steps)
    wanted = _CPU_ITERATIONS if devices.use().learners_on_cpu else _ACCELERATOR_ITERATIONS
    limits = (
        wanted / iterations,
        _MOST_ROUNDS,
        _MOST_KEPT_BYTES / footprint.network_bytes,
        math.ceil(config.stop.last_step / round_steps),
    )
    return max(1, int(min(limits)))
