"""Keeps policies ready to run on their devices. The env runners of a process share one cache."""

import threading
from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakValueDictionary

import jax

from podrace.config.schema import NetworkConfig
from podrace.core.learner import PolicyVersion
from podrace.core.matchups import Player, ScriptedPlayer
from podrace.core.spaces import Arrays, RoleSpec
from podrace.core.spans import span
from podrace.nets.inference import Inference
from podrace.nets.model import ModelSpec
from podrace.nets.observation_cache import ObservationCache
from podrace.rollout.role_settings import RoleSettings
from podrace.rollout.scripted_policy import ScriptedPolicy


class _Template(NamedTuple):
    """A policy with its initial weights. Copies of it with other weights share its code."""

    role: str
    network: NetworkConfig
    policy: Inference


class PolicyCache:
    """Puts each set of weights on a device once, and keeps it there while an env runner holds it.

    Policies with the same role and network share their compiled code. Any thread may call it.
    """

    def __init__(self, role_settings: RoleSettings, seed: int) -> None:
        self.role_settings = role_settings
        self.observation_caches: Mapping[str, ObservationCache] = {}
        """For each role whose learner reads its observations from the inference devices."""
        self._seed = seed
        self._templates: list[_Template] = []
        self._policies: WeakValueDictionary[tuple[str, int, jax.Device | None], Inference]
        self._policies = WeakValueDictionary()
        self._lock = threading.Lock()

    def live(
        self, role: str, spec: RoleSpec, version: PolicyVersion, device: jax.Device | None
    ) -> Inference:
        """Return the role's policy in `version`, or its initial one if the version has none."""
        network = self.role_settings.network(role)
        return self._get(role, spec, network, version.weights.get(role), device)

    def frozen(
        self, role: str, spec: RoleSpec, player: Player, device: jax.Device | None
    ) -> Inference | ScriptedPolicy:
        """Return the policy of a player that does not learn."""
        if isinstance(player, ScriptedPlayer):
            return ScriptedPolicy(role, spec, player)
        return self._get(role, spec, player.network, player.weights, device)

    def _get(
        self,
        role: str,
        spec: RoleSpec,
        network: NetworkConfig,
        weights: Arrays | None,
        device: jax.Device | None,
    ) -> Inference:
        # A policy keeps its weights alive, so no other weights can have their id.
        key = role, id(weights), device
        with self._lock, span("transfer"):
            policy = self._policies.get(key)
            if policy is None:
                policy = self._template(role, spec, network).with_weights(weights, device)
                self._policies[key] = policy
            return policy

    def _template(self, role: str, spec: RoleSpec, network: NetworkConfig) -> Inference:
        for template in self._templates:
            if template.role == role and template.network == network:
                return template.policy
        policy = Inference(ModelSpec(role, spec, network, self._seed))
        self._templates.append(_Template(role, network, policy))
        return policy
