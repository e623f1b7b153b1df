"""One update on the devices of several hosts, in the manner of DD-PPO (arXiv:1911.00357).

Each host brings an equal share of every batch, and gradients are averaged at every step. Wide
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

from podrace.algorithms.update import Outcomes
from podrace.core import spaces
from podrace.core.errors import HostLost
from podrace.nets.compiled import Compiled
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.observations import ObsPreprocessor, RunningMoments


class ProcessGroup(Protocol):
    rank: int

    def gather(self, own: Any) -> list[Any]:
        """Return what each host gave, in their order."""
        ...

    def check(self) -> None:
        """Raise if a host has left."""
        ...


class MultiHostMesh(DeviceMesh):
    """Between updates the weights are this host's own arrays, so reading them needs no other."""

    def __init__(self, devices: Sequence[Any], company: ProcessGroup) -> None:
        self._company, self._local = company, list(devices)
        known = {device.id: device for device in jax.devices(devices[0].platform)}
        shares = company.gather([device.id for device in devices])
        super().__init__([known[number] for share in shares for number in share])
        self.hosts, self._on_all = len(shares), self.everywhere
        self.everywhere = DeviceMesh(devices).everywhere

    def including(
        self, moments: RunningMoments, reader: ObsPreprocessor, obs: spaces.Arrays
    ) -> RunningMoments:
        own = RunningMoments.initial(reader).including(reader, obs)
        return reduce(RunningMoments.merged, self._company.gather(own), moments)

    def pooled(self, rows: Any) -> tuple[Any, slice]:
        size, rank = len(jax.tree.leaves(rows)[0]), self._company.rank
        whole = jax.tree.map(lambda *shares: np.concatenate(shares), *self._company.gather(rows))
        return whole, slice(rank * size, (rank + 1) * size)

    def put_rows(self, rows: spaces.Array, padded_size: int) -> Any:
        pieces = map(jax.device_put, np.split(rows, len(self._local)), self._local)
        shape = padded_size, *rows.shape[1:]
        return jax.make_array_from_single_device_arrays(shape, self.by_rows, [*pieces])

    def spread(self, function: Callable[..., Any], inputs: tuple[Any, ...]) -> Callable[..., Any]:
        """`Outcomes` arrive by rows, and `function` is given them whole."""

        def on_device(*args: Any) -> Any:
            return function(
                *(jax.tree.map(self.gather, it) if isinstance(it, Outcomes) else it for it in args)
            )

        def on_all(*args: Any) -> Any:
            shardings = tuple(map(self._across, args, inputs))
            return DeviceMesh.spread(self, on_device, shardings)(*args)

        return on_all

    def compile(
        self, function: Callable[..., Any], inputs: tuple[Any, ...], quick: bool
    ) -> Compiled:
        return _Joint(self, self.spread(function, inputs), inputs, quick)

    def _across(self, argument: Any, sharding: Any) -> Any:
        if isinstance(argument, Outcomes):
            return self.by_rows
        return self._on_all if sharding is self.everywhere else sharding


class _Joint(Compiled):
    """Takes and returns this host's arrays. A call gives up as soon as another host is lost."""

    def __init__(
        self, learners: MultiHostMesh, spread: Any, inputs: tuple[Any, ...], quick: bool
    ) -> None:
        super().__init__(spread, quick=quick)
        self._learners, self._inputs = learners, inputs

    def prepare(self, key: Hashable, *args: Any) -> None:
        def shaped(leaf: Any, sharding: Any, _: bool) -> Any:
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

        super().prepare(key, *self._each(shaped, args))

    def __call__(self, key: Hashable, *args: Any) -> Any:
        company, answer = self._learners._company, Future[Any]()
        executable, args = self.executable(key), self._each(self._joined, args)
        company.gather(None)  # A host that is still compiling would time the others' first sum out.

        def run() -> None:
            try:
                answer.set_result(jax.block_until_ready(executable(*args)))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=run, name="update", daemon=True).start()
        while not wait([answer], timeout=0.1).done:
            company.check()
        if (error := answer.exception()) is not None:
            time.sleep(1.0)  # The lines will tell better who it was.
            company.check()
            raise HostLost(f"The learner hosts could not average their gradients: {error}")
        return jax.tree.map(self._own, answer.result())

    def _each(
        self, change: Callable[[Any, Any, bool], Any], args: Sequence[Any]
    ) -> tuple[Any, ...]:
        def one(argument: Any, given: Any) -> Any:
            sharding, share = (
                self._learners._across(argument, given),
                isinstance(argument, Outcomes),
            )
            return jax.tree.map(lambda leaf: change(leaf, sharding, share), argument)

        return tuple(map(one, args, self._inputs))

    def _joined(self, leaf: Any, sharding: Any, is_share: bool) -> Any:
        learners = self._learners
        if is_share:
            return learners.put_rows(leaf, len(leaf) * learners.hosts)
        if isinstance(leaf, np.ndarray):
            return jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__)
        return leaf if sharding is learners.by_rows else _regrouped(leaf, sharding)

    def _own(self, leaf: Any) -> Any:
        return _regrouped(leaf, self._learners.everywhere)


def _regrouped(leaf: Any, sharding: Any) -> Any:
    """Count this host's copies of an array as those of another sharding. Nothing is copied."""
    copies = [shard.data for shard in leaf.addressable_shards]
    return jax.make_array_from_single_device_arrays(leaf.shape, sharding, copies)
