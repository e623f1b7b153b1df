"""The learners of a run: one for each role that is not fixed."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from podrace.algorithms.across_hosts import MultiHostMesh
from podrace.algorithms.base import (
    BaseLearner,
    LearnerSetup,
    acting_state_on_device,
    learner_at,
    progress_of,
    take_outliers,
)
from podrace.algorithms.off_policy import OffPolicy
from podrace.algorithms.on_policy import OnPolicy
from podrace.algorithms.registry import learner_class
from podrace.config.algorithms import ALGORITHMS, traits_of
from podrace.config.yaml_writer import section_data
from podrace.core import machine
from podrace.core.errors import InputError
from podrace.core.heartbeat import Heartbeat
from podrace.core.learner import Clock, Learner, LearnerState, Replaying
from podrace.core.matchups import FrozenPolicy
from podrace.core.seeding import global_generators_restored
from podrace.core.spaces import Arrays, RoleSpec
from podrace.core.steps import Env
from podrace.core.transitions import Outlier, Transitions
from podrace.distributed.host_checks import global_batch_size
from podrace.envs.goals import EnvGoals
from podrace.nets import backends
from podrace.nets.model import ModelSpec
from podrace.nets.observation_cache import ObservationCache
from podrace.planning.hindsight import uses_hindsight
from podrace.planning.plan import Plan
from podrace.planning.role_checks import refuse_unlisted_roles
from podrace.rollout.job import RolloutJob
from podrace.runs import replays
from podrace.runs.checkpoints import SavedRole
from podrace.training.round_runner import StartingPoint

_DEVICE_MEMORY_FOR_CACHE = 0.25


class LearnerGroup:
    """Makes, updates and saves each role's learner. A role may first appear in mid-run."""

    def __init__(self, plan: Plan, job: RolloutJob) -> None:
        self._plan = plan
        self._config = plan.config
        self._job = job
        self.specs: dict[str, RoleSpec] = {}
        """The spaces of every known role, fixed or not."""
        self.learners: dict[str, Learner] = {}
        self.finished_roles: set[str] = set()
        """The roles that have finished learning."""
        self.observation_caches: dict[str, ObservationCache] = {}
        """For the roles that act and learn on accelerators, if they were known from the start."""
        self._goal_env: tuple[Env, Any] | None = None
        """An env that never steps, and its instance. It computes rewards for hindsight replay."""

    @property
    def roles(self) -> list[str]:
        """Every known role. Those that learn come first."""
        return list(dict.fromkeys([*self.learners, *self.specs]))

    def restore(self, start: StartingPoint, run: Path) -> None:
        """Make a learner for each saved role and each probed one, and load any saved state."""
        saved_roles = dict(start.checkpoint.roles) if start.checkpoint else {}
        saved_roles.update(self._plan.starting_weights)
        for role, saved in saved_roles.items():
            if self._uses_saved_weights(role, resuming=start.resuming):
                self.add_roles({role: saved.spec})
                state = saved.state if start.resuming else LearnerState(saved.state.weights, {})
                self.learners[role].restore(state)
        self.add_roles(self._plan.probe.roles)
        if start.resuming and (replaying := self._replaying_learners()):
            with replays.opened(run) as stored:
                for role in stored.keys() & replaying.keys():
                    replaying[role].restore_replay(stored[role])

    def add_roles(self, specs: Mapping[str, RoleSpec]) -> None:
        """Make learners for the roles that are new, and check that the others have not changed."""
        for role, spec in specs.items():
            if role in self.specs:
                if difference := spec.difference(self.specs[role]):
                    raise InputError(f"The env does not fit the weights of {role!r}: {difference}.")
                continue
            refuse_unlisted_roles(self._config, [*self.specs, role])
            if role in self._plan.fixed_players:
                self._check_fixed_player(role, spec)
            else:
                self.learners[role] = self._make_learner(role, spec)
            self.specs[role] = spec

    def learn(
        self, transitions: Mapping[str, Transitions], clock: Clock
    ) -> dict[str, Mapping[str, float]]:
        """Give each role's transitions to its learner, and return each learner's metrics."""
        return {
            role: self.learners[role].learn(transitions[role], clock)
            for role in sorted(transitions)
            if role not in self.finished_roles
        }

    def take_outliers(self) -> dict[str, list[Outlier]]:
        """Return those that each role's learner has found since the last call."""
        return {
            role: take_outliers(learner)
            for role, learner in self.learners.items()
            if isinstance(learner, BaseLearner)
        }

    def acting_state(self, role: str) -> Arrays:
        """Return a role's acting weights. If an accelerator is to act, they stay on the devices."""
        learner = self._built_in(role)
        if learner is None or self._plan.facts.devices.actors_on_cpu:
            return self.learners[role].acting_state()
        return acting_state_on_device(learner)

    def save_later(self) -> Callable[[], dict[str, SavedRole]]:
        """Return a function that gives the learners' states as they are now.

        The best checkpoint so far is seldom written, so its weights wait on the devices.
        """

        def deferred(role: str) -> Callable[[], LearnerState]:
            if learner := self._built_in(role):
                return learner_at(learner, progress_of(learner)).save
            state = self.learners[role].save()
            return lambda: state

        savers = {role: deferred(role) for role in self.learners}
        return lambda: {role: self.saved_role(role, save()) for role, save in savers.items()}

    def saved_role(self, role: str, state: LearnerState) -> SavedRole:
        return SavedRole(self.specs[role], state, section_data(self._config.network_of(role)))

    def model_spec(self, role: str, spec: RoleSpec) -> ModelSpec:
        team = self._job.role_settings.team_view(role, spec)
        held_noise = self._job.role_settings.traits(role).records_noise(spec.continuous)
        network = self._config.network_of(role)
        return ModelSpec(role, spec, network, self._config.seed, team, held_noise)

    def save_replay_buffers(self, run: Path) -> None:
        buffers = {
            role: arrays
            for role, learner in self._replaying_learners().items()
            if (arrays := learner.replay())
        }
        if buffers:
            replays.write(run, buffers)

    def close(self) -> None:
        goal_env, self._goal_env = self._goal_env, None
        if goal_env:
            with suppress(Exception):  # The training envs report the same failure.
                goal_env[0].close()

    def _goal_functions(self, role: str, spec: RoleSpec) -> EnvGoals | None:
        """The training envs may be in other processes, so the learners get one of their own."""
        if not uses_hindsight(self._config, self._plan.probe, role, spec):
            return None
        if self._goal_env is None:
            source = replace(self._plan.source, for_evaluation=True)
            seed = self._job.global_seed(range(1), "goals")
            with global_generators_restored():
                env, _ = self._goal_env = source.open_instance(Heartbeat(), range(1), seed)
                env.reset(self._job.streams.seeds("goals", range(env.num_envs)))
        return EnvGoals(self._goal_env[1], spec)

    def _replaying_learners(self) -> dict[str, Replaying]:
        return {
            role: learner
            for role, learner in self.learners.items()
            if isinstance(learner, Replaying)
        }

    def _uses_saved_weights(self, role: str, *, resuming: bool) -> bool:
        if role in self._plan.fixed_players:
            return False
        if self._config.only_listed_roles and role not in self._config.roles:
            return False
        # An env with teams shows all its roles at once. Any other env may bring this one later.
        probe = self._plan.probe
        return resuming or role in probe.roles or not probe.teams

    def _check_fixed_player(self, role: str, spec: RoleSpec) -> None:
        player = self._plan.fixed_players[role]
        if isinstance(player, FrozenPolicy) and (difference := spec.difference(player.spec)):
            raise InputError(
                f"The saved weights cannot play role {role!r}: in this env, {difference}."
            )

    def _built_in(self, role: str) -> OnPolicy | OffPolicy | None:
        """A user's subclass may keep more state, or may not expect arrays that are JAX's."""
        learner = self.learners[role]
        is_built_in = self._config.algorithm_of(role).name in ALGORITHMS
        return learner if is_built_in and isinstance(learner, OnPolicy | OffPolicy) else None

    def _make_observation_cache(self, role: str, spec: RoleSpec) -> ObservationCache | None:
        """Make room for every round that can be on its way to the learner, and for a batch."""
        plan, settings = self._plan, self._config.algorithm_of(role)
        devices = plan.facts.devices
        if devices.actors_on_cpu or devices.learners_on_cpu or plan.layout.placement == "compiled":
            return None
        if role not in plan.probe.roles or settings.name not in ALGORITHMS or plan.machines.peers:
            return None
        rollout = self._config.rollout
        round_rows = plan.envs * rollout.length * plan.probe.agents_per_env.get(role, 1)
        capacity = (rollout.most_lag + 2) * round_rows + (traits_of(settings).batch_size or 0)
        room = _DEVICE_MEMORY_FOR_CACHE * min(map(backends.free_bytes, plan.devices.actors))
        if capacity * spec.observation_bytes > room:
            return None
        return ObservationCache(spec, capacity, plan.devices.actors)

    def _make_learner(self, role: str, spec: RoleSpec) -> Learner:
        config, plan = self._config, self._plan
        if cache := self._make_observation_cache(role, spec):
            self.observation_caches[role] = cache
        setup = LearnerSetup(
            blueprint=self.model_spec(role, spec),
            settings=config.algorithm_of(role),
            envs=plan.envs,
            rollout_length=config.rollout.length,
            streams=self._job.streams,
            devices=plan.devices.learners,
            env_steps=config.stop.last_step,
            agents=plan.probe.agents_per_env.get(role, 1),
            noise_scale_every=config.metrics.noise_scale_every,
            demos=plan.demos.take(role, spec),
            goals=self._goal_functions(role, spec),
            observation_cache=cache,
            on_device=plan.facts.on_device,
            kernel_threads=int(machine.usable_cpus()) if plan.kernels else 0,
        )
        if peers := plan.machines.peers:
            # All hosts must make the same updates, so none may decide by its own timing or data.
            shared_batch = {"batch_size": global_batch_size(config, plan.probe)}
            setup = setup._replace(
                settings=setup.settings.model_copy(update=shared_batch),
                noise_scale_every=None,
                across_hosts=MultiHostMesh(setup.devices, peers),
            )
        return learner_class(setup.settings)(setup)
