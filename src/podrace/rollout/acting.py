"""What a runner needs of a network. Nothing here imports JAX, which a worker may never need."""

from typing import Any, Protocol

import numpy as np

from podrace.core.actions import Decision
from podrace.core.spaces import Array, Arrays

Device = Any
"""A JAX device, or None for the default one."""


class ActingPolicy(Protocol):
    """An `Inference`, which describes these members, or a `NativeInference`."""

    state_size: int
    weights: Arrays

    def with_weights(self, weights: Arrays, device: Device) -> "ActingPolicy": ...

    def decide(
        self,
        obs: Arrays,
        rng: np.random.Generator | None,
        usual_rows: int = 0,
        noise: Array | None = None,
        cache: Any = None,
    ) -> Decision: ...

    def choose(
        self, obs: Arrays, rng: np.random.Generator | None, usual_rows: int = 0
    ) -> tuple[Array, Array]: ...
