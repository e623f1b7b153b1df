"""Data parallelism: each learner device holds a share of the rows, and all hold the weights."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

from podrace.core import spaces
from podrace.nets.compiled import Compiled
from podrace.nets.observations import ObsPreprocessor, RunningMoments

_AXIS = "learners"


class DeviceMesh:
    """With one device, every collective here is the identity and costs nothing."""

    hosts = 1
    """How many share each batch."""

    def __init__(self, devices: Sequence[Any]) -> None:
        self.count = len(devices)
        self.on_cpu = devices[0].platform == "cpu"
        self._mesh = Mesh(np.array(devices), (_AXIS,))
        self.everywhere = self._sharding(PartitionSpec())
        self.by_rows = self._sharding(PartitionSpec(_AXIS))
        self.by_columns = self._sharding(PartitionSpec(None, _AXIS))

    def spread(self, function: Callable[..., Any], inputs: tuple[Any, ...]) -> Callable[..., Any]:
        """Run `function` on every device, on its share of `inputs`. All must return the same."""
        if self.count == 1:
            return function
        specs = jax.tree.map(lambda sharding: sharding.spec, inputs)
        return jax.shard_map(
            function, mesh=self._mesh, in_specs=specs, out_specs=PartitionSpec(), check_vma=False
        )

    def compile(
        self, function: Callable[..., Any], inputs: tuple[Any, ...], quick: bool
    ) -> Compiled:
        return Compiled(self.spread(function, inputs), quick=quick)

    def including(
        self, moments: RunningMoments, reader: ObsPreprocessor, obs: spaces.Arrays
    ) -> RunningMoments:
        """Merge in the observations of a whole batch, given this host's share of it."""
        return moments.including(reader, obs)

    def pooled(self, rows: Any) -> tuple[Any, slice]:
        """Return a whole batch's arrays, given this host's share, and where that lies in them."""
        return rows, slice(None)

    def put_rows(self, rows: spaces.Array, padded_size: int) -> Any:
        """Send each device its slice, straight from `rows`. Padding repeats the last row."""
        if self.count == 1 and self.on_cpu and len(rows) == padded_size:
            return rows

        def share(index: Any) -> spaces.Array:
            start, stop, _ = index[0].indices(padded_size)
            if stop <= len(rows):
                return rows[start:stop]
            return rows.take(np.arange(start, stop), axis=0, mode="clip")

        return jax.make_array_from_callback((padded_size, *rows.shape[1:]), self.by_rows, share)

    # These work only inside `spread`.

    def sum(self, tree: Any) -> Any:
        return tree if self.count == 1 else jax.lax.psum(tree, _AXIS)

    def gather(self, own: jax.Array) -> jax.Array:
        return own if self.count == 1 else jax.lax.all_gather(own, _AXIS, tiled=True)

    def own(self, whole: jax.Array) -> jax.Array:
        return (
            whole if self.count == 1 else whole.reshape(self.count, -1)[jax.lax.axis_index(_AXIS)]
        )

    def _sharding(self, spec: PartitionSpec) -> Any:
        if self.count == 1:
            return make_single_device_sharding(self._mesh.devices[0])
        return NamedSharding(self._mesh, spec)
