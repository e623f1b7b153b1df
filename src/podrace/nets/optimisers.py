"""The optimiser that learners share."""

from typing import Any

import jax
import numpy as np
import optax

ADAM = optax.flatten(optax.scale_by_adam())
"""Adam's direction, without a learning rate.

It works on one flat vector, which compiles in half the time of Adam on each layer.
"""


def initial_adam_state(weights: Any, adam: optax.GradientTransformation = ADAM) -> Any:
    """Return `adam.init(weights)`, which is all zeros, without compiling anything."""
    shapes = jax.eval_shape(adam.init, weights)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
