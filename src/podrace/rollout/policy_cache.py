"""Keeps policies ready to run on their devices. The env runners of a process share one cache."""

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from podrace.config.schema import NetworkConfig
from podrace.core.learner import PolicyVersion
from podrace.core.matchups import Player, ScriptedPlayer
from podrace.core.spaces import Arrays, RoleSpec
from podrace.core.spans import span
from podrace.native import library
from podrace.native.coverage import covers
from podrace.native.inference import NativeInference
from podrace.rollout.acting import ActingPolicy, Device
from podrace.rollout.role_settings import RoleSettings
from podrace.rollout.scripted_policy import ScriptedPolicy


class _Template(NamedTuple):
    """The first policy of its kind. Copies of it with other weights share its code."""

    role: str
    network: NetworkConfig
    policy: ActingPolicy


class PolicyCache:
    """Puts each set of weights on a device once, and keeps it there while an env runner holds it.

    Policies with the same role and network share their compiled code. Any thread may call it.
    """

    def __init__(self, role_settings: RoleSettings, seed: int) -> None:
        self.role_settings = role_settings
        self.observation_caches: Mapping[str, Any] = {}
        """An `ObservationCache` for each role whose learner reads observations from a device."""
        self._seed = seed
        self._templates: list[_Template] = []
        self._policies: WeakValueDictionary[tuple[str, int, Device], ActingPolicy]
        self._policies = WeakValueDictionary()
        self._lock = threading.Lock()

    def live(
        self, role: str, spec: RoleSpec, version: PolicyVersion, device: Device
    ) -> ActingPolicy:
        """Return the role's policy in `version`, or its initial one if the version has none."""
        network = self.role_settings.network(role)
        return self._get(role, spec, network, version.weights.get(role), device)

    def frozen(
        self, role: str, spec: RoleSpec, player: Player, device: Device
    ) -> ActingPolicy | ScriptedPolicy:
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
        device: Device,
    ) -> ActingPolicy:
        # A policy keeps its weights alive, so no other weights can have their id.
        key = role, id(weights), device
        with self._lock, span("transfer"):
            policy = self._policies.get(key)
            if policy is None:
                template = self._template(role, spec, network, weights)
                if weights is None:
                    weights = self._model_spec(role, spec, network).acting.to_arrays()
                policy = self._policies[key] = template.with_weights(weights, device)
            return policy

    def _template(
        self, role: str, spec: RoleSpec, network: NetworkConfig, weights: Arrays | None
    ) -> ActingPolicy:
        for template in self._templates:
            if template.role == role and template.network == network:
                return template.policy
        policy: ActingPolicy
        name = self.role_settings.kernels
        if name and covers(spec, network) and (kernels := library.load(name)):
            like = weights or self._model_spec(role, spec, network).acting.to_arrays()
            policy = NativeInference(kernels, spec, network, like)
        else:
            from podrace.nets.inference import Inference

            policy = Inference(self._model_spec(role, spec, network))
        self._templates.append(_Template(role, network, policy))
        return policy

    def _model_spec(self, role: str, spec: RoleSpec, network: NetworkConfig) -> Any:
        from podrace.nets.model import ModelSpec

        return ModelSpec(role, spec, network, self._seed)
