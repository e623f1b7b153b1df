"""Turns the `env` setting into something that can make those envs in any process."""

import contextlib
import dataclasses
import inspect
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, parse_env_id

from podrace.config.schema import Call, EnvConfig
from podrace.config.yaml_writer import NOT_STORED
from podrace.core.errors import InputError, install_hint, suggest
from podrace.core.references import load_place, load_reference, split_reference
from podrace.core.seeding import seed_global_generators
from podrace.core.steps import Env
from podrace.envs import pool
from podrace.envs.guard import Guarded, guarded
from podrace.envs.gym_single import SingleEnvs
from podrace.envs.gym_vector import VectorEnvs
from podrace.envs.joined import Joined
from podrace.envs.pulse import Phase, Pulse

_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco", "pygame": "video"}


@dataclass(frozen=True)
class EnvSource:
    """An *instance* is what one call of the user's factory returns: one env, or a batch."""

    config: EnvConfig
    registered: EnvSpec | None
    sized: bool
    """Whether the factory is told how many envs to make, so that one instance is one group."""
    info_keys: Sequence[str] = ()
    render_mode: str | None = None
    outermost: Callable[[Any], Any] | None = None
    """Wraps each instance after the user's own wrappers."""

    @classmethod
    def find(cls, config: EnvConfig, info_keys: Sequence[str] = ()) -> "EnvSource":
        """Check that the env and its wrappers exist, without making one."""
        for wrapper in config.wrappers:
            _wrapper(wrapper)
        name = config.id
        if name == NOT_STORED:
            raise InputError(
                "This run's env was made by code that no file can name, such as a lambda. From "
                "Python, pass env=; on the command line, --set env=file.py:make_env."
            )
        if isinstance(name, str) and name.startswith(pool.PREFIX):
            pool.check_task(name.removeprefix(pool.PREFIX))
            return cls(config, None, True, info_keys)
        if isinstance(name, str) and not _names_code(name):
            return cls(config, _find_registered(name), False, info_keys)
        sized = "num_envs" in _parameters(_callable(name)) and "num_envs" not in config.kwargs
        return cls(config, None, sized, info_keys)

    def pack(self) -> bytes:
        """Serialise for a worker, with any envs that the user's own code registered."""
        registered = []
        for spec in gymnasium.registry.values():
            if not str(spec.entry_point).startswith("gymnasium."):
                with contextlib.suppress(Exception):
                    registered.append(cloudpickle.dumps(_portable(spec)))
        try:
            return cloudpickle.dumps((self, registered))
        except Exception as error:
            raise InputError(
                f"The function that makes the env cannot be sent to a worker ({error}). Create "
                "such objects inside the function, or use 0 workers."
            ) from None

    @staticmethod
    def unpack(packed: bytes) -> "EnvSource":
        source, registered = pickle.loads(packed)
        if source.registered is None:
            for item in registered:
                with contextlib.suppress(Exception):
                    spec = pickle.loads(item)
                    gymnasium.registry.setdefault(spec.id, spec)
        return source

    def open(self, pulse: Pulse, envs: range, global_seed: int) -> Env:
        """Make enough instances to hold `envs`."""
        seed_global_generators(global_seed)
        parts: list[Any] = []
        first = envs.start
        try:
            while first < envs.stop:
                pulse.enter(Phase.CONSTRUCTION, first, len(envs) if self.sized else 1)
                parts.append(guarded(pulse, self._make, len(envs)))
                first += 1 if _is_single(parts[-1]) else parts[-1].num_envs
        except BaseException:
            for part in parts:
                with contextlib.suppress(Exception):
                    part.close()
            raise
        if self.sized and first != envs.stop:
            raise InputError(f"Asked for num_envs={len(envs)}, the env made {first - envs.start}.")
        if _is_single(parts[0]):
            return Guarded(
                SingleEnvs(parts, self.info_keys, pulse, envs.start), pulse, envs.start, 1
            )
        batches = [
            Guarded(self._adapt(part), pulse, envs.start + i * part.num_envs, part.num_envs)
            for i, part in enumerate(parts)
        ]
        return batches[0] if len(batches) == 1 else Joined(batches)

    def _adapt(self, batch: Any) -> Env:
        is_vector = isinstance(batch, gymnasium.vector.VectorEnv)
        return VectorEnvs(batch, self.info_keys) if is_vector else batch

    def _make(self, count: int) -> Any:
        try:
            env = self._call_factory(count)
        except gymnasium.error.DependencyNotInstalled as error:
            raise _missing_dependency(error) from None
        if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv | Env):
            raise InputError(
                f"{self.config.label} returned {env!r}. It must return a gymnasium.Env, a "
                "gymnasium.vector.VectorEnv or a podrace.core.steps.Env."
            )
        for wrapper in self.config.wrappers:
            env = _wrapper(wrapper)(env, **wrapper.kwargs)
        return self.outermost(env) if self.outermost else env

    def _call_factory(self, count: int) -> Any:
        name, limit = self.config.id, self.config.max_episode_steps
        kwargs = dict(self.config.kwargs)
        render: dict[str, Any] = {"render_mode": self.render_mode} if self.render_mode else {}
        limits: dict[str, Any] = {"max_episode_steps": limit} if limit else {}
        if self.registered is not None:
            return gymnasium.make(self.registered, **(kwargs | render | limits))
        if isinstance(name, str) and name.startswith(pool.PREFIX):
            return pool.Pool(name.removeprefix(pool.PREFIX), count, **(kwargs | render | limits))
        factory = _callable(name)
        if self.sized:
            kwargs["num_envs"] = count
        if {"render_mode", "**"} & _parameters(factory):
            kwargs |= render
        env = factory(**kwargs)
        if limit and not _is_single(env):
            raise InputError(
                "env.max_episode_steps cannot reach inside a vector env; set it there."
            )
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


def _missing_dependency(error: Exception) -> InputError:
    extra = next((extra for word, extra in _EXTRAS.items() if word in str(error).lower()), None)
    if extra is None:
        return InputError(str(error))
    return InputError(f"This env needs the {extra} extra. {install_hint(extra)}")


def _is_single(env: Any) -> bool:
    return isinstance(env, gymnasium.Env) and not isinstance(env, gymnasium.vector.VectorEnv)


def _names_code(name: str) -> bool:
    """Tell `module:function` from Gymnasium's `module:Env-v0`, importing the module of either."""
    place, attribute = split_reference(name)
    if not place:
        return False
    load_place(place)
    is_name = all(part.isidentifier() for part in attribute.split("."))
    return is_name and attribute not in gymnasium.registry


def _callable(code: Any) -> Callable[..., Any]:
    return load_reference(code) if isinstance(code, str) else code


def _wrapper(wrapper: Call) -> Callable[..., Any]:
    name = wrapper.id
    if not isinstance(name, str) or ":" in name:
        return _callable(name)
    if name not in gymnasium.wrappers.__all__:
        raise InputError(
            f"Gymnasium has no wrapper {name!r}.{suggest(name, gymnasium.wrappers.__all__)} "
            "Name your own as file.py:Wrapper."
        )
    return getattr(gymnasium.wrappers, name)


def _parameters(function: Callable[..., Any]) -> set[str]:
    """Return a function's parameter names, with "**" if it takes any keyword."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return set()
    return {"**" if p.kind is p.VAR_KEYWORD else p.name for p in parameters}


def _find_registered(reference: str) -> EnvSpec:
    name = split_reference(reference)[1]
    with contextlib.suppress(gymnasium.error.Error):
        namespace, bare, version = parse_env_id(name)
        if version is None and (newest := find_highest_version(namespace, bare)) is not None:
            name = f"{name}-v{newest}"
    if name not in gymnasium.registry:
        raise InputError(
            f"There is no env {name!r}.{suggest(name, gymnasium.registry)} For an env that a "
            "package registers, write package:Name-v0; for your own, file.py:make_env."
        )
    # podrace checks every step itself, so Gymnasium's two checking wrappers only cost time.
    spec = _portable(gymnasium.registry[name])
    return dataclasses.replace(spec, disable_env_checker=True, order_enforce=False)


def _portable(spec: EnvSpec) -> EnvSpec:
    """A worker has another `__main__`, so an entry point there must travel as the object."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        return dataclasses.replace(spec, entry_point=load_reference(spec.entry_point))
    return spec
