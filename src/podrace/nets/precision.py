"""Mixed precision: layers compute in a shorter type, and their weights stay in float32."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def call_in_precision(precision: str, function: Callable[..., jax.Array], *args: Any) -> jax.Array:
    """Round the weights and inputs in `args` to `precision`. The result is in float32 again."""
    if precision == "float32":
        return function(*args)
    rounded = jax.tree.map(lambda leaf: jnp.asarray(leaf, precision), args)
    return function(*rounded).astype(jnp.float32)
