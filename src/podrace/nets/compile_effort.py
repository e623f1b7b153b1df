"""Decides whether a run is long enough to repay an optimising compile of its update.

On a CPU core, optimising a dense network's update takes over two seconds longer than a quick
compile, and makes it about 40% faster. The two round differently, so the choice depends on the
settings alone, and never on a clock or on what is in the cache.
"""

from typing import Any

import jax

from podrace.nets.model import ModelSpec

_STEP_OVERHEAD_S = 70e-6
"""The time of an optimised gradient step, apart from its arithmetic."""
_FLOPS = 100e9
_BREAK_EVEN_S = 4.0 if jax.__version_info__ < (0, 12) else 1.5
"""On the newer XLA, a quick compile saves only half as much."""


def quick_compile_is_better(model_spec: ModelSpec, networks: Any, *, steps: int, rows: int) -> bool:
    """Decide for a CPU run that trains `networks` for `steps` minibatches of `rows` rows each."""
    network = model_spec.network
    preprocessor = model_spec.reader
    if preprocessor.images or preprocessor.sets or model_spec.team:
        return False
    if network.memory or network.custom:
        return False
    weights = sum(leaf.size for leaf in jax.tree.leaves(networks))
    return steps * (_STEP_OVERHEAD_S + 6 * weights * rows / _FLOPS) < _BREAK_EVEN_S
