"""One update on the devices of several hosts, in the manner of DD-PPO (arXiv:1911.00357).

Each host supplies an equal share of every batch, and gradients are averaged at every step. Wide
columns stay where they were collected. Narrow ones are gathered, so that advantages and return
statistics are those of the whole batch, and the update is the one that a single learner would make.
"""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, wait
from functools import reduce
from typing import Any, Protocol

import jax
import numpy as np

from podrace.algorithms.policy_gradient.targets import Outcomes
from podrace.core import spaces
from podrace.core.errors import HostLost
from podrace.core.running_moments import RunningMoments
from podrace.nets.compiled import Compiled
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.observations import ObsPreprocessor


class ProcessGroup(Protocol):
    """The learner hosts, as one of them sees them."""

    rank: int

    def gather(self, own: Any) -> list[Any]:
        """Send `own` to every host, and return what all the hosts sent, in order of rank."""
        ...

    def check(self) -> None:
        """Raise if a host has left."""
        ...


class MultiHostMesh(DeviceMesh):
    """The devices of all the learner hosts.

    Between updates the weights are this host's own arrays, so reading them needs no other host.
    """

    def __init__(self, devices: Sequence[Any], group: ProcessGroup) -> None:
        self.group = group
        self._local_devices = list(devices)
        by_id = {device.id: device for device in jax.devices(devices[0].platform)}
        ids_by_host = group.gather([device.id for device in devices])
        super().__init__([by_id[device_id] for ids in ids_by_host for device_id in ids])
        self.hosts = len(ids_by_host)
        self._replicated_on_all_hosts = self.replicated
        self.replicated = DeviceMesh(devices).replicated

    def update_moments(
        self, moments: RunningMoments, preprocessor: ObsPreprocessor, obs: spaces.Arrays
    ) -> RunningMoments:
        local = RunningMoments.initial(preprocessor.boxes).including(preprocessor.boxes, obs)
        return reduce(RunningMoments.merged, self.group.gather(local), moments)

    def gather_from_hosts(self, rows: Any) -> tuple[Any, slice]:
        size = len(jax.tree.leaves(rows)[0])
        start = self.group.rank * size
        batch = jax.tree.map(lambda *shares: np.concatenate(shares), *self.group.gather(rows))
        return batch, slice(start, start + size)

    def put_rows(self, rows: spaces.Array, padded_size: int) -> Any:
        shares = np.split(rows, len(self._local_devices))
        pieces = list(map(jax.device_put, shares, self._local_devices))
        shape = padded_size, *rows.shape[1:]
        return jax.make_array_from_single_device_arrays(shape, self.by_rows, pieces)

    def shard_map(
        self, function: Callable[..., Any], shardings: tuple[Any, ...]
    ) -> Callable[..., Any]:
        """Also gather any `Outcomes`, which arrive split by rows but are needed whole."""

        def gather_outcomes(argument: Any) -> Any:
            is_split = isinstance(argument, Outcomes)
            return jax.tree.map(self.gather, argument) if is_split else argument

        def on_device(*args: Any) -> Any:
            return function(*map(gather_outcomes, args))

        def on_all_hosts(*args: Any) -> Any:
            global_shardings = tuple(map(self.global_sharding, args, shardings))
            return DeviceMesh.shard_map(self, on_device, global_shardings)(*args)

        return on_all_hosts

    def compile(
        self,
        function: Callable[..., Any],
        shardings: tuple[Any, ...],
        description: str | None = None,
    ) -> Compiled:
        return _MultiHostCompiled(self, self.shard_map(function, shardings), shardings)

    def global_sharding(self, argument: Any, sharding: Any) -> Any:
        """Return how an argument lies on all the hosts, given how it would lie on a single one."""
        if isinstance(argument, Outcomes):
            return self.by_rows
        return self._replicated_on_all_hosts if sharding is self.replicated else sharding


class _MultiHostCompiled(Compiled):
    """A program that all the hosts run together. It takes and returns this host's arrays.

    A call gives up as soon as another host is lost.
    """

    def __init__(
        self,
        mesh: MultiHostMesh,
        function: Callable[..., Any],
        shardings: tuple[Any, ...],
    ) -> None:
        super().__init__(function)
        self._mesh = mesh
        self._shardings = shardings

    def prepare(self, key: Hashable, *args: Any) -> None:
        super().prepare(key, *map(self._global_shapes, args, self._shardings))

    def __call__(self, key: Hashable, *args: Any) -> Any:
        group = self._mesh.group
        executable = self.executable(key)
        global_args = list(map(self._global_arrays, args, self._shardings))
        group.gather(None)  # A host that is still compiling would time the others' first sum out.
        result = Future[Any]()

        def run() -> None:
            try:
                result.set_result(jax.block_until_ready(executable(*global_args)))
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=run, name="update", daemon=True).start()
        while not wait([result], timeout=0.1).done:
            group.check()
        if (error := result.exception()) is not None:
            time.sleep(1.0)  # By then the group's sockets can tell which host was lost.
            group.check()
            raise HostLost(f"The learner hosts could not average their gradients: {error}")
        return jax.tree.map(lambda leaf: _relabel(leaf, self._mesh.replicated), result.result())

    def _global_shapes(self, argument: Any, local_sharding: Any) -> Any:
        sharding = self._mesh.global_sharding(argument, local_sharding)
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), argument
        )

    def _global_arrays(self, argument: Any, local_sharding: Any) -> Any:
        mesh = self._mesh
        sharding = mesh.global_sharding(argument, local_sharding)

        def convert(leaf: Any) -> Any:
            if isinstance(argument, Outcomes):
                return mesh.put_rows(leaf, len(leaf) * mesh.hosts)
            if isinstance(leaf, np.ndarray):
                return jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__)
            return leaf if sharding is mesh.by_rows else _relabel(leaf, sharding)

        return jax.tree.map(convert, argument)


def _relabel(leaf: jax.Array, sharding: Any) -> jax.Array:
    """Treat this host's copies of an array as those of another sharding. Nothing is copied."""
    copies = [shard.data for shard in leaf.addressable_shards]
    return jax.make_array_from_single_device_arrays(leaf.shape, sharding, copies)
