"""Keeps the observations that inference uploaded, so the learner need not upload them too."""

import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from podrace.core.spaces import NOT_CACHED, Array, RoleSpec
from podrace.nets.compiled import Compiled

DeviceArrays = dict[str, jax.Array]


class DeviceRows:
    """Rows of observations in the memory of some devices. They are written in place."""

    def __init__(self, like: Mapping[str, Array], capacity: int, sharding: Any) -> None:
        """`like` is a batch of observations."""
        self.capacity = capacity
        self.sharding = sharding
        self.arrays: DeviceArrays = {
            name: jnp.zeros((capacity, *rows.shape[1:]), rows.dtype, device=sharding)
            for name, rows in like.items()
        }
        """A write makes the earlier arrays invalid."""
        self._write = Compiled(_write_rows, donate=0)
        self._read = Compiled(_read_rows)

    def write(self, rows: Array, obs: Mapping[str, Any]) -> None:
        """Store the first observations of a batch in `rows`. The rest of it is padding."""
        values = jax.device_put({name: obs[name] for name in self.arrays}, self.sharding)
        size = len(next(iter(values.values())))
        padded = np.full(size, self.capacity, np.int32)
        padded[: len(rows)] = rows
        self.arrays = self._write(size, self.arrays, padded, values)

    def read(self, rows: Array) -> DeviceArrays:
        return self._read(len(rows), self.arrays, rows.astype(np.int32))


def _write_rows(arrays: DeviceArrays, rows: jax.Array, values: DeviceArrays) -> DeviceArrays:
    return {name: arrays[name].at[rows].set(values[name], mode="drop") for name in arrays}


def _read_rows(arrays: DeviceArrays, rows: jax.Array) -> DeviceArrays:
    return {name: values.at[rows].get(mode="promise_in_bounds") for name, values in arrays.items()}


def _choose_rows(chosen: jax.Array, first: DeviceArrays, second: DeviceArrays) -> DeviceArrays:
    return jax.tree.map(partial(jax.vmap(jnp.where), chosen), first, second)


class ObservationCache:
    """One role's newest observations, in a ring on each inference device. Any thread may call it.

    Each observation gets a number, which travels to the learner in the entry `CACHED`.
    """

    def __init__(self, spec: RoleSpec, capacity: int, devices: Sequence[Any]) -> None:
        like = {leaf.name: spec.empty(1)[leaf.name] for leaf in spec.observation}
        self._devices = list(devices)
        self._rings = [
            DeviceRows(like, capacity, jax.sharding.make_single_device_sharding(device))
            for device in devices
        ]
        self._written = np.zeros(len(devices), np.int64)
        self._capacity = capacity
        self._choose = Compiled(_choose_rows)
        self._lock = threading.Lock()

    def add(self, obs: Mapping[str, Any], count: int, device: Any) -> Array:
        """Keep the first `count` observations of a batch on `device`, and return their numbers."""
        if count > self._capacity:
            return np.full(count, NOT_CACHED)
        index = self._devices.index(device)
        with self._lock:
            positions = self._written[index] + np.arange(count)
            self._rings[index].write(positions % self._capacity, obs)
            self._written[index] += count
        return positions * len(self._rings) + index

    def take(self, numbers: Array, size: int, sharding: Any) -> DeviceArrays:
        """Return those observations, padded to `size` rows. If any is gone, return none."""
        numbers = np.pad(numbers, (0, size - len(numbers)), mode="edge")
        positions, owners = np.divmod(numbers, len(self._rings))
        with self._lock:
            oldest = np.maximum(0, self._written - self._capacity)
            if (positions < oldest[owners]).any():
                return {}
            parts = {
                owner: self._rings[owner].read(positions % self._capacity)
                for owner in np.unique(owners).tolist()
            }
        taken: DeviceArrays = {}
        for owner, part in parts.items():
            moved = jax.device_put(part, sharding)
            taken = self._choose(size, owners == owner, moved, taken) if taken else moved
        return taken
