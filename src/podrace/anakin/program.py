"""The program that runs whole rounds: noise, envs, checks, episodes and the update."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from podrace.anakin import checks, episodes
from podrace.anakin.checks import StepsSummary
from podrace.anakin.episodes import Endings, Piece, RunningEpisodes
from podrace.anakin.learner import DeviceLearner, Learned
from podrace.anakin.noise import DeviceNoise, NoiseState
from podrace.anakin.outliers import DeviceOutlierFilter, FoundOutliers, UsualRanges
from podrace.envs.jax_envs.adapter import JaxEnvAdapter
from podrace.nets.inference import Inference
from podrace.rollout.jax_rollout import RunningEnvs, Steps, begin, play, with_held_noise


class Actors(NamedTuple):
    """What is divided between the devices. Each array has a row or more for each env."""

    envs: RunningEnvs
    noise: NoiseState
    episodes: RunningEpisodes
    learner_memory: Any


class Shared(NamedTuple):
    """What every device holds."""

    learned: Learned
    older_weights: tuple[list[Array], ...]
    """With `rollout.lag`, the weights that act in the next rounds, oldest first."""
    key: Array
    usual: UsualRanges


class Carry(NamedTuple):
    """What lasts from one call to the next. A call takes over its memory."""

    actors: Actors
    shared: Shared


class Inputs(NamedTuple):
    """What the host sends. Each array has a row for each round of a call."""

    knobs: Float[Array, "K _"]
    step_range: Int[Array, "K 2"]


class Summary(NamedTuple):
    """What the host always fetches. Each array has a row for each round of a call."""

    steps: StepsSummary
    episode_count: Any
    learner: Any
    outliers: FoundOutliers


class Outputs(NamedTuple):
    """A call's results. All but the summary stay on the device until they are needed."""

    summary: Summary
    episodes: list[Piece]
    suspects: Steps
    learned: list[Learned]
    """After each round, so that the run can be saved at any of them."""


@dataclass(frozen=True, kw_only=True)
class Program:
    """Pure functions that run on each device of the learner's mesh."""

    env: JaxEnvAdapter
    policy: Inference
    noise: DeviceNoise
    learner: DeviceLearner
    outliers: DeviceOutlierFilter
    knob_names: tuple[str, ...]
    lag: int

    def begin(self, learned: Learned, env_seeds: Array, noise_seeds: Array, seed: Array) -> Carry:
        """Reset the envs of this device."""
        actors = Actors(
            envs=begin(self.env, self.policy.state_size, env_seeds),
            noise=self.noise.begin(noise_seeds),
            episodes=RunningEpisodes.begin(len(env_seeds)),
            learner_memory=self.learner.empty_memory(len(env_seeds)),
        )
        older_weights = (_acting_weights(learned),) * self.lag
        # These arrays will be donated, so none may be the caller's, or occur twice.
        shared = Shared(learned, older_weights, jax.random.key(seed), self.outliers.begin())
        return Carry(actors, jax.tree.map(jnp.copy, shared))

    def run(self, carry: Carry, inputs: Inputs) -> tuple[Carry, Outputs]:
        carry, results = jax.lax.scan(self._round, carry, inputs)
        summary, endings, suspects, learned = results
        by_round = [
            jax.tree.map(lambda values, index=index: values[index], learned)
            for index in range(len(inputs.knobs))
        ]
        return carry, Outputs(summary, episodes.pack(endings), suspects, by_round)

    def collect(self, carry: Carry) -> tuple[Actors, Steps]:
        """Play the next round, without learning from it."""
        actors, shared = carry
        weights = shared.older_weights[0] if self.lag else _acting_weights(shared.learned)
        noise_state, noise, parts = self.noise.draw(actors.noise)
        envs, steps = play(self.env, self.policy, weights, actors.envs, noise)
        if parts is not None:
            steps = with_held_noise(steps, parts)
        return actors._replace(envs=envs, noise=noise_state), steps

    def name_knobs(self, packed: Array) -> dict[str, Array]:
        return dict(zip(self.knob_names, packed, strict=True))

    def _round(
        self, carry: Carry, inputs: Inputs
    ) -> tuple[Carry, tuple[Summary, Endings, Steps, Learned]]:
        mesh, before = self.learner.mesh, carry.shared
        actors, steps = self.collect(carry)
        steps_summary, suspects = checks.summarise(self.policy.spec, steps, mesh)
        running, endings = episodes.track(actors.episodes, steps)
        endings = jax.tree.map(lambda values: mesh.gather(values, axis=1), endings)

        usual, steps, rewards, outliers = self.outliers.screen(before.usual, steps)
        key, learner_key = jax.random.split(before.key)
        learned, memory, results = self.learner.learn(
            before.learned,
            actors.learner_memory,
            steps,
            rewards,
            learner_key,
            self.name_knobs(inputs.knobs),
            inputs.step_range,
        )
        older_weights = (*before.older_weights, _acting_weights(before.learned))[1:]
        actors = actors._replace(episodes=running, learner_memory=memory)
        summary = Summary(steps_summary, (endings.length > 0).sum(), results, outliers)
        carry = Carry(actors, Shared(learned, older_weights, key, usual))
        return carry, (summary, endings, suspects, learned)


def _acting_weights(learned: Learned) -> list[Array]:
    """Return the weights in the form of `Inference.leaves`."""
    return jax.tree.leaves((learned.state.actor, learned.scaling()))
