"""An actor: a group of envs, inference and recorders. A version goes in and a round comes out."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from podrace.config.schema import NetworkConfig
from podrace.core.errors import EnvError, NonFiniteError
from podrace.core.learner import Version
from podrace.core.spaces import Array, Arrays, RoleSpec
from podrace.core.spans import span
from podrace.core.steps import Actions, Deciding, Env, Step
from podrace.core.transitions import Episodes, Round
from podrace.core.validation import Fault, find_non_finite, find_reported_fault
from podrace.nets.model import Blueprint
from podrace.nets.policy import Policy
from podrace.runtime.recall import Recall
from podrace.runtime.recorder import Recorder


class Policies:
    """Each role's Policy under a version. A process's actors share it, and its compiled code."""

    def __init__(self, network: NetworkConfig, seed: int) -> None:
        self.network, self._seed = network, seed
        self._initial: dict[str, Policy] = {}
        self._newest: dict[tuple[str, Any], tuple[Version, Policy]] = {}
        self._lock = threading.Lock()

    def get(self, role: str, spec: RoleSpec, version: Version, device: Any) -> Policy:
        with self._lock, span("transfer"):
            if role not in self._initial:
                self._initial[role] = Policy(Blueprint(role, spec, self.network, self._seed))
            known, policy = self._newest.get((role, device), (None, None))
            if policy is None or known is not version:
                policy = self._initial[role].with_weights(version.weights.get(role), device)
                self._newest[role, device] = version, policy
            return policy


def bad_data(fault: Fault, env: int, tick: int, whose: str = "") -> Exception:
    when = f"step {tick}" if tick else "the reset"
    kind = NonFiniteError if fault.non_finite else EnvError
    return kind(f"Bad data in {when} of env {env}{whose}: {fault.what}.")


class Actor:
    """Nothing that an env reports reaches a network unchecked, nor any action an env."""

    def __init__(
        self,
        env: Env,
        first_env: int,
        seeds: Sequence[int],
        policies: Policies,
        rng: np.random.Generator | None,
        device: Any = None,
    ) -> None:
        """Reset the envs. Without an `rng`, agents take their most likely actions."""
        self.env = env
        self._first_env, self._policies, self._rng = first_env, policies, rng
        self._specs: dict[str, RoleSpec] = {}
        self._new_roles: dict[str, RoleSpec] = {}
        self._recorders: dict[str, Recorder] = {}
        self._device = device
        self._recalls: dict[str, Recall] = {}
        self._waiting: dict[str, Deciding] = {}
        self._tick = 0
        self._steps_ahead = 0
        with span("env"):
            step = env.reset(seeds)
        self._record(step)

    def collect(self, version: Version, length: int) -> Round:
        """Take `length` steps in every env.

        Where envs spend some calls on resetting, the group goes on until it has made up for them.
        """
        policies: dict[str, Policy] = {}
        owed = length * self.env.num_envs - self._steps_ahead
        env_steps = 0
        while env_steps < owed:
            with span("inference"):
                actions: Actions = {}
                for role, rows in self._waiting.items():
                    if role not in policies:
                        policies[role] = self._policies.get(
                            role, self._specs[role], version, self._device
                        )
                    actions[role] = self._act(role, rows, policies[role], version.number)
            with span("env"):
                step = self.env.step(actions)
            env_steps += step.env_steps
            self._tick += 1
            self._record(step)
        self._steps_ahead = env_steps - owed
        return self._flush(env_steps)

    def running_episodes(self, role: str) -> Episodes | None:
        return self._recorders[role].running() if role in self._recorders else None

    def _act(self, role: str, rows: Deciding, policy: Policy, version: int) -> Arrays:
        action, log_prob, state = policy.decide(rows.obs, self._rng, self.env.num_envs)
        if fault := find_non_finite(action, "the policy's action"):
            raise self._error(fault, role, rows.env)
        if role in self._recalls:
            self._recalls[role].remember(rows, state)
        self._recorders[role].acted(action, log_prob, version)
        return policy.decode(action)

    def _record(self, step: Step) -> None:
        with span("record"):
            self._waiting = {}
            for role, (ended, deciding) in sorted(step.reports.items()):
                if role not in self._specs:
                    self._specs[role] = self._new_roles[role] = spec = self.env.roles[role]
                    self._recorders[role] = Recorder(self._first_env, spec.action_dims)
                    if size := self._policies.network.state_size:
                        self._recalls[role] = Recall(self.env.num_envs, size)
                for rows in (ended, deciding):
                    if rows is None or not len(rows.env):
                        continue
                    if fault := find_reported_fault(self._specs[role], rows):
                        raise self._error(fault, role, rows.env)
                    if role in self._recalls:
                        rows = self._recalls[role].attach(rows)  # type: ignore[type-var]
                    if isinstance(rows, Deciding):
                        self._recorders[role].asked(rows, self._tick)
                        self._waiting[role] = rows
                    else:
                        self._recorders[role].ended(rows, self._tick)

    def _flush(self, env_steps: int) -> Round:
        with span("record"):
            collected = Round(env_steps, self._new_roles, {}, {})
            self._new_roles = {}
            for role, recorder in self._recorders.items():
                transitions, episodes = recorder.flush()
                if transitions is not None:
                    collected.transitions[role] = transitions
                if episodes is not None:
                    collected.episodes[role] = episodes
            return collected

    def _error(self, fault: Fault, role: str, envs: Array) -> Exception:
        whose = f" for role {role!r}" if len(self._specs) > 1 else ""
        return bad_data(fault, self._first_env + envs[fault.row], self._tick, whose)
