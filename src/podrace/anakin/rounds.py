"""Calls the program from a thread of its own, and hands out its rounds one at a time."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import jax
import numpy as np

from podrace.algorithms.base import LargestReward, LearnerProgress, non_finite_gradient_error
from podrace.anakin import episodes
from podrace.anakin.checks import NO_STEP
from podrace.anakin.learner import DeviceLearner, Learned, PlannedRound
from podrace.anakin.noise import DeviceNoise
from podrace.anakin.outliers import DeviceOutlierFilter
from podrace.anakin.program import Carry, Inputs, Outputs, Program, Summary
from podrace.anakin.sampling import RolloutSample, RolloutSampler
from podrace.config.algorithms import traits_of
from podrace.config.schema import Config
from podrace.core.learner import Clock, clock_after_round
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import Array
from podrace.core.spans import Spans, Timer, current_timer, span
from podrace.core.steps import ROLLOUT_SHARE, SOLE_ROLE
from podrace.core.transitions import Episodes, Outlier
from podrace.envs.jax_envs.adapter import JaxEnvAdapter
from podrace.nets.compiled import Compiled
from podrace.nets.inference import Inference
from podrace.rollout.jax_rollout import raise_if_bad


class DeviceRound(NamedTuple):
    """A round that has been checked."""

    lag: int
    reward_range: Array
    action_sample: Array
    episodes: Episodes
    learner_metrics: dict[str, float]
    metrics: dict[str, float]
    outliers: list[Outlier]
    spans: list[Spans]
    """The time of a whole call comes with its first round."""
    progress: Callable[[], LearnerProgress]
    """Fetches the learner as it was after this round. It may be called at any later time."""


class _Call(NamedTuple):
    """The results of one call of the program."""

    plans: list[PlannedRound]
    outputs: Outputs
    summary: Summary
    """The copy on the host."""
    episodes: Episodes
    round_s: float
    sample: RolloutSample | None
    spans: Spans


class DeviceRounds:
    """The rounds of a run. The device works on the next call while the host logs the last one."""

    def __init__(
        self,
        *,
        config: Config,
        env: JaxEnvAdapter,
        learner: DeviceLearner,
        progress: LearnerProgress,
        clock: Clock,
        streams: RandomStreams,
        rounds_per_call: int,
    ) -> None:
        self._learner = learner
        self._envs = env.num_envs
        self._length = config.rollout.length
        self._lag = config.rollout.lag
        self._rounds_per_call = rounds_per_call
        self._planned = progress
        self._planned_clock = clock
        self._rounds_taken = 0
        self._waiting: deque[tuple[_Call, int]] = deque()

        plans = self._plan_call()
        traits = traits_of(config.algorithm_of(SOLE_ROLE))
        self._outliers = DeviceOutlierFilter(
            learner.model_spec.reader.boxes,
            learner.scale_rewards,
            learner.mesh,
            self._envs,
            self._length,
        )
        program = Program(
            env=env,
            policy=Inference(learner.model_spec),
            noise=DeviceNoise(learner.model_spec.spec, traits, self._length),
            learner=learner,
            outliers=self._outliers,
            knob_names=tuple(plans[0].knobs),
            lag=self._lag,
        )
        mesh = learner.mesh
        carry: Any = Carry(mesh.by_rows, mesh.replicated)
        run = mesh.shard_map_with_results(
            program.run, (carry, mesh.replicated), (carry, mesh.replicated)
        )
        self._run = Compiled(run, donate=0, physics=env.traits.is_physics)
        self._sampler = RolloutSampler(program, config.metrics.noise_scale_every)
        self._carry = _begin(program, progress, streams)
        self._rounds_run = 0
        self._thread = ThreadPoolExecutor(1, "device", initializer=_start_timer)
        self._running: Future[_Call] | None = self._thread.submit(self._call, plans)

    def wait(self) -> None:
        """Wait until the next round is ready. Nothing is lost if a signal interrupts this."""
        if not self._waiting:
            self._running = self._running or self._thread.submit(self._call, self._plan_call())
            with span("wait_actors"):
                self._running.result()

    def take(self, clock: Clock) -> DeviceRound:
        """Return the next round, after `wait`. Raises if its data or its update is bad."""
        if not self._waiting:
            assert self._running is not None
            call, self._running = self._running.result(), None
            self._waiting.extend((call, index) for index in range(self._rounds_per_call))
            if self._planned_clock.env_steps < clock.total_env_steps:
                self._running = self._thread.submit(self._call, self._plan_call())
        result = self._check_round(*self._waiting.popleft(), clock)
        self._rounds_taken += 1
        return result

    def close(self) -> None:
        """A call cannot be stopped, so this waits for it, and then frees the device's memory."""
        self._thread.shutdown(cancel_futures=True)
        self._waiting.clear()
        self._running = None
        del self._carry

    def _plan_call(self) -> list[PlannedRound]:
        plans = []
        for _ in range(self._rounds_per_call):
            clock = self._planned_clock
            plans.append(self._learner.plan(self._planned, clock))
            self._planned = plans[-1].after
            self._planned_clock = clock_after_round(clock, self._envs * self._length)
        return plans

    def _call(self, plans: list[PlannedRound]) -> _Call:
        """Run the program once. Only the device's thread may do this."""
        rounds = range(self._rounds_run, self._rounds_run + len(plans))
        self._rounds_run = rounds.stop
        with span("transfer") as phase:
            knobs: Any = np.array([[*plan.knobs.values()] for plan in plans], np.float32)
            step_range: Any = np.array([plan.step_range for plan in plans], np.int32)
            inputs = self._learner.mesh.replicate(Inputs(knobs, step_range))
            phase.turn("device")
            run = self._run.executable(None, self._carry, inputs)
            sample = self._sampler.sample_if_due(rounds, self._carry, inputs)
            started = perf_counter()
            self._carry, outputs = run(self._carry, inputs)
            outputs.summary.episode_count.block_until_ready()
            round_s = (perf_counter() - started) / len(plans)
            phase.turn("transfer")
            summary = jax.device_get(outputs.summary)
            count = int(summary.episode_count.sum())
            ended = episodes.fetch(outputs.episodes, count, self._envs, rounds.start * self._length)
        return _Call(plans, outputs, summary, ended, round_s, sample, current_timer().drain())

    def _check_round(self, call: _Call, index: int, clock: Clock) -> DeviceRound:
        summary = jax.tree.map(lambda values: values[index], call.summary)
        if summary.steps.first_bad_step != NO_STEP:
            self._raise_bad_data(call, index, int(summary.steps.first_bad_step))
        lowest, highest, largest = summary.steps.rewards.tolist()
        metrics = {}
        if index == 0 and call.sample is not None:
            metrics[ROLLOUT_SHARE] = min(1.0, call.sample.seconds / call.round_s)
            if call.sample.measurement is not None:
                self._learner.add_measurement(call.sample.measurement)

        planned = call.plans[index]
        learner_metrics = self._learner.report(planned, summary.learner, abs(largest))
        if not all(map(math.isfinite, learner_metrics.values())):
            tick, env = self._locate(int(summary.steps.largest_reward_step))
            raise non_finite_gradient_error(SOLE_ROLE, clock, LargestReward(largest, tick, env))
        earlier = int(call.summary.episode_count[:index].sum())
        return DeviceRound(
            lag=min(self._lag, self._rounds_taken),
            reward_range=np.array([lowest, highest]),
            action_sample=summary.steps.action_sample,
            episodes=call.episodes.take(slice(earlier, earlier + int(summary.episode_count))),
            learner_metrics=learner_metrics,
            metrics=metrics,
            outliers=self._outliers.describe(summary.outliers, self._rounds_taken * self._length),
            spans=[] if index else [call.spans],
            progress=partial(_fetch_progress, call.outputs.learned[index], planned.after),
        )

    def _locate(self, step: int) -> tuple[int, int]:
        """Return the tick and the env of a step of the round that is being taken."""
        time, env = divmod(step, self._envs)
        return self._rounds_taken * self._length + time, env

    def _raise_bad_data(self, call: _Call, index: int, step: int) -> None:
        tick, env = self._locate(step)
        device = env * self._learner.mesh.count // self._envs
        suspects = jax.device_get(call.outputs.suspects)
        row = jax.tree.map(lambda values: values[index, device][None], suspects)
        raise_if_bad(self._learner.model_spec.spec, row, np.array([env]), np.array([tick]))


def _start_timer() -> None:
    """Between calls the thread waits for the host, as an actor waits for its next weights."""
    Timer("actor 0").stack.append("wait_weights")


def _begin(program: Program, progress: LearnerProgress, streams: RandomStreams) -> Carry:
    mesh, envs = program.learner.mesh, range(program.env.num_envs)
    arguments = (
        Learned.of(progress),
        np.array(streams.seeds("env", envs), np.uint32),
        np.array(streams.seeds("actions", envs), np.uint32),
        np.uint32(streams.seeds("minibatches", range(1))[0]),
    )
    shardings = mesh.replicated, mesh.by_rows, mesh.by_rows, mesh.replicated
    begin = mesh.shard_map_with_results(
        program.begin, shardings, Carry(mesh.by_rows, mesh.replicated)
    )
    return Compiled(begin)(None, *jax.device_put(arguments, shardings))


def _fetch_progress(learned: Learned, counters: LearnerProgress) -> LearnerProgress:
    return jax.device_get(learned).put_into(counters)
