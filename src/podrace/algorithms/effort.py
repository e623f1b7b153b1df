"""Whether a run is long enough to repay an optimising compile of its update.

On a CPU core, optimising a dense network's update takes over two seconds longer than a quick
compile, and makes it about 40% faster. The two round differently, so the choice rests on the
settings alone, and never on a clock or on what is in the cache.
"""

import jax

from podrace.nets.model import ModelSpec

_STEP_S = 70e-6
"""An optimised gradient step, apart from its arithmetic."""
_FLOPS = 100e9
_BREAK_EVEN_S = 4.0 if jax.__version_info__ < (0, 12) else 1.5
"""On the newer XLA, a quick compile saves only half as much."""


def quick_is_better(blueprint: ModelSpec, weights: int, steps: int, rows: int) -> bool:
    """For a run of that many gradient `steps`, each on a minibatch of `rows`, on the CPU."""
    network = blueprint.network
    reader = blueprint.reader
    dense = not (reader.images or reader.sets or blueprint.team or network.memory or network.custom)
    return dense and steps * (_STEP_S + 6 * weights * rows / _FLOPS) < _BREAK_EVEN_S
