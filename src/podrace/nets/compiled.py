"""Ahead-of-time compilation, which can run in the background and is timed apart from the call."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from time import perf_counter
from typing import Any

import jax

from podrace.core.spans import current_timer, span
from podrace.nets import program_store
from podrace.nets.compile_cache import enable_compile_cache

_OPTIMISED: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
_PHYSICS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
"""XLA's older CPU emitters compile physics in half the time, and it runs faster. Updates do not."""
_SEVERAL_HOSTS: dict[str, Any] = {"xla_gpu_shard_autotuning": False}
"""XLA would divide the tuning of kernels between the hosts, and wait for ever for a host that has
found the program in its own cache."""
_refused: set[str] = set()
"""The options that this XLA does not have."""


class Compiled:
    """A function with one executable for each `key`, which must determine its arguments' shapes.

    `physics` says that most of its work is a simulation.
    `donate` is the position of an argument whose memory the results may take over. An `exact`
    function multiplies matrices in full float32, where a GPU would round them to TF32.
    A `description` lets later runs on a CPU skip tracing. It must name everything that the function
    depends on besides its arguments, podrace's source and the libraries.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        physics: bool = False,
        donate: int | None = None,
        exact: bool = False,
        description: str | None = None,
    ) -> None:
        configure_jax()
        self._function = function
        self._donate = donate
        self._description = description
        self._options = _OPTIMISED | (_PHYSICS if physics else {})
        self._exact = exact
        self._ready: dict[Hashable, Callable[..., Any]] = {}
        self._started: dict[Hashable, Future[Callable[..., Any]]] = {}

    def __call__(self, key: Hashable, *args: Any) -> Any:
        return (self._ready.get(key) or self.executable(key, *args))(*args)

    def executable(self, key: Hashable, *args: Any) -> Callable[..., Any]:
        """Return the executable for `key`. If it is not ready, compile it or wait for it."""
        if key not in self._ready:
            started = perf_counter()
            with span("compile"):
                future: Future[Callable[..., Any]] = Future()
                if self._started.setdefault(key, future) is future:
                    self._compile(future, args)
                self._ready[key] = self._started[key].result()
            current_timer().compiling_s += perf_counter() - started
        return self._ready[key]

    def prepare(self, key: Hashable, *args: Any) -> None:
        """Start compiling in the background. Only the arguments' shapes and types matter."""
        future: Future[Callable[..., Any]] = Future()
        if self._started.setdefault(key, future) is future:
            threading.Thread(target=self._compile, args=(future, args), name="compiler").start()

    def is_ready(self, key: Hashable) -> bool:
        return key in self._started and self._started[key].done()

    def _compile(self, future: Future[Callable[..., Any]], args: tuple[Any, ...]) -> None:
        try:
            future.set_result(self._compile_lowered(self._lower(args)))
        except BaseException as error:
            future.set_exception(error)

    def _lower(self, args: tuple[Any, ...]) -> jax.stages.Lowered:
        """Trace with the arguments' device as the default, so the code can tell where it runs."""
        with contextlib.ExitStack() as stack:
            if device := _local_device_of(args):
                stack.enter_context(jax.default_device(device))
            if self._exact:
                stack.enter_context(jax.default_matmul_precision("highest"))
            function = self._function
            if self._description and device and device.platform == "cpu":
                function = program_store.traced_once(function, self._description, args)
            return jax.jit(function, donate_argnums=self._donate).lower(*args)

    def _compile_lowered(self, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
        always = _SEVERAL_HOSTS if jax.distributed.is_initialized() else {}
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            return _compile_with(lowered, self._options | always)
        return _compile_with(lowered, always)


def shape_of(array: jax.Array) -> jax.ShapeDtypeStruct:
    """Return what compiling needs to know of an array. It stays valid if the array is donated."""
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding)


def _local_device_of(args: tuple[Any, ...]) -> jax.Device | None:
    """Return one of this process's devices on which an argument lies, if any is on a device."""
    for leaf in jax.tree.leaves(args):
        if isinstance(leaf, jax.Array | jax.ShapeDtypeStruct) and leaf.sharding is not None:
            return min(leaf.sharding.addressable_devices, key=lambda device: device.id)
    return None


def _compile_with(lowered: jax.stages.Lowered, wanted: dict[str, Any]) -> jax.stages.Compiled:
    """Compile with those of the `wanted` options that XLA accepts. They vary between releases."""
    while True:
        options = {name: value for name, value in wanted.items() if name not in _refused}
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            if not (named := [name for name in options if name in str(error)]):
                raise
            _refused.update(named)


def _record_compile_time(event: str, duration_secs: float, **details: Any) -> None:
    """Count as compiling the time that a user's own `jax.jit` takes inside another span."""
    if event.endswith(("/backend_compile_duration", "/jaxpr_to_mlir_module_duration")):
        timer = current_timer()
        timer.charge()
        timer.move(duration_secs, timer.stack[-1], "compile")


@functools.cache
def configure_jax() -> None:
    """Apply podrace's JAX settings. Call this before JAX starts its devices."""
    # Every result is awaited at once, and the hand-over to a thread doubles a small call's cost.
    with contextlib.suppress(AttributeError):  # JAX does not promise to keep this setting.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.monitoring.register_event_duration_secs_listener(_record_compile_time)
    enable_compile_cache()
