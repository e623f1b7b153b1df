"""Everything that can choose actions, ready on a device. A process's actors share one set."""

import threading
from typing import Any
from weakref import WeakValueDictionary

from podrace.core.learner import PolicyVersion
from podrace.core.matchups import Player, ScriptedPlayer
from podrace.core.spaces import Arrays, RoleSpec
from podrace.core.spans import span
from podrace.nets.inference import Inference
from podrace.nets.model import ModelSpec
from podrace.rollout.role_settings import RoleSettings
from podrace.rollout.scripted_policy import ScriptedPolicy


class PolicyCache:
    """Weights of one shape share compiled code. Each set stays ready while an actor holds it."""

    def __init__(self, role_settings: RoleSettings, seed: int) -> None:
        self.role_settings, self._seed = role_settings, seed
        self._initial: list[tuple[str, Any, Inference]] = []
        self._ready: WeakValueDictionary[tuple[str, int, Any], Inference] = WeakValueDictionary()
        self._lock = threading.Lock()

    def live(self, role: str, spec: RoleSpec, version: PolicyVersion, device: Any) -> Inference:
        return self._get(
            role, spec, self.role_settings.network(role), version.weights.get(role), device
        )

    def frozen(
        self, role: str, spec: RoleSpec, player: Player, device: Any
    ) -> Inference | ScriptedPolicy:
        if isinstance(player, ScriptedPlayer):
            return ScriptedPolicy(role, spec, player)
        return self._get(role, spec, player.network, player.weights, device)

    def _get(
        self, role: str, spec: RoleSpec, network: Any, weights: Arrays | None, device: Any
    ) -> Inference:
        with self._lock, span("transfer"):
            # A policy keeps its weights alive, so no others can have their id.
            policy = self._ready.get(key := (role, id(weights), device))
            if policy is None:
                initial = next((p for r, n, p in self._initial if r == role and n == network), None)
                if initial is None:
                    initial = Inference(ModelSpec(role, spec, network, self._seed))
                    self._initial.append((role, network, initial))
                policy = self._ready[key] = initial.with_weights(weights, device)
            return policy
