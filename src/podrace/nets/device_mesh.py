"""Data parallelism: each learner device holds a share of the rows, and all hold the weights."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

from podrace.core import spaces
from podrace.core.running_moments import RunningMoments
from podrace.nets import backends
from podrace.nets.compiled import Compiled
from podrace.nets.observations import ObsPreprocessor

_AXIS = "learners"


class DeviceMesh:
    """The devices that one learner uses. With a single device, every collective is free."""

    hosts = 1
    """How many hosts share each batch."""

    def __init__(self, devices: Sequence[Any]) -> None:
        self.count = len(devices)
        if self.count > 1 and jax.__version_info__ == (0, 11, 2):
            # Its default partitioner crashes on an empty array, such as a discrete policy's scales.
            jax.config.update("jax_use_shardy_partitioner", False)
        self.on_cpu = backends.is_cpu(devices[0])
        self._mesh = Mesh(np.array(devices), (_AXIS,))
        self.replicated = self._sharding(PartitionSpec())
        self.by_rows = self._sharding(PartitionSpec(_AXIS))
        self.by_columns = self._sharding(PartitionSpec(None, _AXIS))

    def replicate(self, tree: Any) -> Any:
        """Put a copy of every array on each of this host's devices."""
        return jax.device_put(tree, self.replicated)

    def shard_map(
        self, function: Callable[..., Any], shardings: tuple[Any, ...]
    ) -> Callable[..., Any]:
        """Wrap `function` to run on every device. All the devices must return the same values.

        Each argument is split among the devices as its entry in `shardings` says.
        """
        return self.shard_map_with_results(function, shardings, self._sharding(PartitionSpec()))

    def shard_map_with_results(
        self, function: Callable[..., Any], shardings: tuple[Any, ...], result_shardings: Any
    ) -> Callable[..., Any]:
        """Do the same for a function whose results may also be split among the devices."""
        if self.count == 1:
            return function
        in_specs, out_specs = jax.tree.map(
            lambda sharding: sharding.spec, (shardings, result_shardings)
        )
        return jax.shard_map(
            function, mesh=self._mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
        )

    def compile(
        self,
        function: Callable[..., Any],
        shardings: tuple[Any, ...],
        description: str | None = None,
    ) -> Compiled:
        """See `Compiled` for `description`. A program for several devices is always traced."""
        description = description if self.count == 1 else None
        return Compiled(self.shard_map(function, shardings), description=description)

    def update_moments(
        self, moments: RunningMoments, preprocessor: ObsPreprocessor, obs: spaces.Arrays
    ) -> RunningMoments:
        """Merge in the observations of a whole batch, given this host's share of it."""
        return moments.including(preprocessor.boxes, obs)

    def gather_from_hosts(self, rows: Any) -> tuple[Any, slice]:
        """Given this host's share of a batch, return the whole batch and where the share lies."""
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

    # These work only inside `shard_map`.

    def sum(self, tree: Any) -> Any:
        return tree if self.count == 1 else jax.lax.psum(tree, _AXIS)

    def gather(self, share: jax.Array, axis: int = 0) -> jax.Array:
        """Join all the devices' shares of a column."""
        if self.count == 1:
            return share
        return jax.lax.all_gather(share, _AXIS, axis=axis, tiled=True)

    def own_key(self, key: jax.Array) -> jax.Array:
        """Return a random key that differs between the devices."""
        return key if self.count == 1 else jax.random.fold_in(key, jax.lax.axis_index(_AXIS))

    def local_share(self, column: jax.Array) -> jax.Array:
        """Return this device's rows of a whole column."""
        if self.count == 1:
            return column
        return column.reshape(self.count, len(column) // self.count, *column.shape[1:])[
            jax.lax.axis_index(_AXIS)
        ]

    def _sharding(self, spec: PartitionSpec) -> Any:
        if self.count == 1:
            return make_single_device_sharding(self._mesh.devices[0])
        return NamedSharding(self._mesh, spec)
