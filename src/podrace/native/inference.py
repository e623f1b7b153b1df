"""Chooses actions with the kernels. It does what `nets.inference.Inference` does for a runner."""

import copy
import ctypes
import threading
from typing import Any

import numpy as np

from podrace.config.policy_state import state_size
from podrace.config.schema import NetworkConfig
from podrace.core.actions import Decision, draw_noise
from podrace.core.running_moments import saved_scaling
from podrace.core.spaces import MASK, Array, Arrays, RoleSpec
from podrace.native import structs
from podrace.native.layout import ActorLayout, FlatWeights, TileLayout, join
from podrace.native.structs import address

_ACTOR = "acting.actor"


class _Workspace:
    """What one thread needs to run one network, with any weights."""

    def __init__(self, weights: FlatWeights, spec: RoleSpec, network: NetworkConfig) -> None:
        tile = TileLayout()
        self.actor = ActorLayout(_ACTOR, weights, spec, network, tile)
        tile_struct, self._arrays = tile.allocate(learns=False)
        self.job = structs.new(
            "Acting", actor=self.actor.network, head=self.actor.head, tile=tile_struct
        )
        self.reference = ctypes.byref(self.job)
        self.weights: Array | None = None


class NativeInference:
    """Any thread may call it. A sample's result does not depend on the rest of its batch."""

    def __init__(
        self, library: ctypes.CDLL, spec: RoleSpec, network: NetworkConfig, like: Arrays
    ) -> None:
        """`like` has the names and shapes of the actor's arrays."""
        self.spec = spec
        self.state_size = state_size(network, spec)
        self._act = library.act
        self._network = network
        self._layout = FlatWeights(_actor_arrays(like))
        self._by_thread = threading.local()
        self._set_weights(like)

    def with_weights(self, weights: Arrays, device: Any = None) -> "NativeInference":
        other = copy.copy(self)
        other._set_weights(weights)
        return other

    def decide(
        self,
        obs: Arrays,
        rng: np.random.Generator | None,
        usual_rows: int = 0,
        noise: Array | None = None,
        cache: Any = None,
    ) -> Decision:
        """The arguments are those of `Inference.decide`. No batch is padded, and none is cached."""
        workspace = self._workspace()
        job, inputs, dims = workspace.job, workspace.actor.inputs, self.spec.action_dims
        job.rows = rows = len(next(iter(obs.values())))
        noise = (
            draw_noise(self.spec, rows, rng)
            if noise is None
            else np.ascontiguousarray(noise, np.float32)
        )
        results = np.empty((rows, 2 * dims), np.float32)
        inputs.bind(obs)
        job.noise = address(noise)
        job.results = address(results)
        if self.spec.masked:
            mask = np.ascontiguousarray(obs[MASK], bool)
            job.mask = address(mask)
        self._act(workspace.reference)
        state = inputs.frame_stack.next_state(obs, np) if inputs.frame_stack else results[:, :0]
        return Decision(results[:, :dims], results[:, dims:], state)

    def choose(
        self, obs: Arrays, rng: np.random.Generator | None, usual_rows: int = 0
    ) -> tuple[Array, Array]:
        decision = self.decide(obs, rng)
        return decision.action, decision.state

    def _set_weights(self, weights: Arrays) -> None:
        shapes = {
            name: values.shape for name, values in weights.items() if name in self._layout.shapes
        }
        assert shapes == self._layout.shapes
        self.weights = weights
        self._flat = join(weights[name] for name in self._layout.shapes)
        self._scaling = saved_scaling(weights) if self._network.normalize_observations else None

    def _workspace(self) -> _Workspace:
        try:
            workspace = self._by_thread.workspace
        except AttributeError:
            workspace = self._by_thread.workspace = _Workspace(
                self._layout, self.spec, self._network
            )
        if workspace.weights is not self._flat:
            workspace.weights = self._flat
            workspace.job.weights = address(self._flat)
            workspace.actor.inputs.set_scaling(self._scaling)
        return workspace


def _actor_arrays(weights: Arrays) -> Arrays:
    """A checkpoint keeps no order. The kernels need only that each gain precedes its offset."""
    return {name: weights[name] for name in sorted(weights) if name.startswith(f"{_ACTOR}.")}
