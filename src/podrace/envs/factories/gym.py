"""The targets without a prefix: a user's function, a Gymnasium id, or an Atari id."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
from gymnasium.envs.registration import (
    EnvSpec,
    find_highest_version,
    load_env_creator,
    parse_env_id,
)

from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import is_env_object
from podrace.core.errors import InputError, import_extra, install_hint, suggest
from podrace.core.references import (
    import_location,
    in_running_script,
    load_reference,
    split_reference,
)
from podrace.envs.factories.arguments import (
    ANY_KEYWORD,
    describe_missing_argument,
    describe_unknown_argument,
    parameters_of,
    restore_tuples,
)
from podrace.envs.factories.base import EnvFactory, EnvRequest
from podrace.envs.factories.discovery import import_registering_package, old_gym_registry
from podrace.envs.factories.instance import InstanceFactory
from podrace.envs.factories.wrappers import limit_episodes
from podrace.envs.foreign import to_gymnasium

_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco", "pygame": "video", "opencv": "atari"}
"""podrace's extra for each package that Gymnasium may report as missing."""


def function_or_registered_factory(resolved: ResolvedConfig) -> EnvFactory:
    """Return the right factory for an id like `module:name`, which can be either of the two."""
    env_id = resolved.config.env.id
    if not isinstance(env_id, str):
        return InstanceFactory(resolved) if is_env_object(env_id) else FunctionFactory(resolved)
    place, attribute = split_reference(env_id)
    if place and isinstance(in_running_script(env_id), str):
        # Gymnasium's `module:Env-v0` imports the module to register the env.
        import_location(place)
    looks_like_code = place and all(part.isidentifier() for part in attribute.split("."))
    if looks_like_code and attribute not in gymnasium.registry:
        return FunctionFactory(resolved)
    package = place or import_registering_package(attribute, _is_registered)
    if attribute in old_gym_registry() and not _newest_id(attribute):
        return OldGymFactory(resolved, package)
    return RegisteredFactory(resolved)


def _is_registered(name: str) -> bool:
    return bool(_newest_id(name)) or name in old_gym_registry()


def _newest_id(name: str) -> str | None:
    """Return the id in Gymnasium's registry, if there is one. `name` may lack the version."""
    with contextlib.suppress(gymnasium.error.Error):
        namespace, bare, version = parse_env_id(name)
        if version is None and (newest := find_highest_version(namespace, bare)) is not None:
            name = f"{name}-v{newest}"
    return name if name in gymnasium.registry else None


class FunctionFactory(EnvFactory):
    """Calls a user's function or class, which is given as itself or as a reference."""

    def __init__(self, resolved: ResolvedConfig) -> None:
        super().__init__(resolved)
        env_id = self.config.id
        self._code = in_running_script(env_id) if isinstance(env_id, str) else env_id

    @property
    def sized(self) -> bool:
        takes_num_envs = "num_envs" in parameters_of(self._function())
        return takes_num_envs and "num_envs" not in self.config.kwargs

    def find_argument_problem(self) -> str | None:
        function = self._function()
        unknown = describe_unknown_argument(self.config, list(parameters_of(function)))
        return unknown or describe_missing_argument(self.config, function)

    def gym_specs(self) -> list[EnvSpec]:
        """The function may call `gymnasium.make` on an id that the user's own code registered."""
        specs = []
        for spec in gymnasium.registry.values():
            if not str(spec.entry_point).startswith("gymnasium."):
                with contextlib.suppress(Exception):
                    specs.append(_portable(spec))
        return specs

    def make(self, request: EnvRequest) -> Any:
        function = self._function()
        kwargs = restore_tuples(function, self.config.kwargs)
        if self.sized:
            kwargs["num_envs"] = request.num_envs
        if {"render_mode", ANY_KEYWORD} & parameters_of(function).keys():
            kwargs |= request.render_kwargs()
        env = function(**kwargs)
        if request.render_mode and getattr(env, "render_mode", None) != request.render_mode:
            raise InputError(
                f"{self.config.label} did not make an env that renders. Give it a render_mode "
                f"parameter, support {request.render_mode!r}, and set the env's render_mode."
            )
        return limit_episodes(to_gymnasium(env), self.config.max_episode_steps)

    def _function(self) -> Callable[..., Any]:
        return load_reference(self._code) if isinstance(self._code, str) else self._code


class RegisteredFactory(EnvFactory):
    """Makes an env from Gymnasium's registry. An id without a version means the newest."""

    def __init__(self, resolved: ResolvedConfig) -> None:
        super().__init__(resolved)
        _, name = split_reference(str(self.config.id))
        if (env_id := _newest_id(name)) is None:
            raise InputError(
                f"There is no env {name!r}, in Gymnasium or in any installed package that podrace "
                f"could find.{suggest(name, gymnasium.registry, cutoff=0.8)} Install its package, "
                "or name it as package:Name-v0. For your own env, write file.py:make_env."
            )
        # podrace checks every step itself, so Gymnasium's two checking wrappers only cost time.
        spec = _portable(gymnasium.registry[env_id])
        self._spec = dataclasses.replace(spec, disable_env_checker=True, order_enforce=False)

    def find_argument_problem(self) -> str | None:
        if not self.config.kwargs:
            return None
        entry: Any = self._spec.entry_point
        with explain_missing_extras():
            creator = load_env_creator(entry) if isinstance(entry, str) else entry
        known = [*parameters_of(creator), "max_episode_steps", "disable_env_checker"]
        return describe_unknown_argument(self.config, known)

    def make(self, request: EnvRequest) -> Any:
        return gymnasium.make(self._spec, **self._gym_kwargs(request))


class OldGymFactory(EnvFactory):
    """Makes an env from the registry of the old `gym` package."""

    def __init__(self, resolved: ResolvedConfig, package: str | None) -> None:
        super().__init__(resolved)
        self._package = package

    def make(self, request: EnvRequest) -> Any:
        if self._package:
            import_location(self._package)
        _, name = split_reference(str(self.config.id))
        spec = old_gym_registry()[name]
        # gym's own wrappers expect its newest API, which the env may not follow.
        create = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else None
        kwargs = spec.kwargs | self.config.kwargs | request.render_kwargs()
        env = to_gymnasium((create or spec.entry_point)(**kwargs))
        return limit_episodes(env, self.config.max_episode_steps or spec.max_episode_steps)


class AtariFactory(RegisteredFactory):
    """Adds the usual preprocessing: 4 frames a step, 84 by 84 grey, and the last 4 stacked."""

    def __init__(self, resolved: ResolvedConfig) -> None:
        import_extra("ale_py", "atari")  # It registers the games.
        super().__init__(resolved)

    def make(self, request: EnvRequest) -> Any:
        import_extra("ale_py", "atari")
        config = self.config
        if not config.atari_preprocessing or config.kwargs.get("obs_type") == "ram":
            return super().make(request)
        # The preprocessing reads the emulator's screen itself, so the env's own is made cheap.
        raw: dict[str, Any] = {"frameskip": 1, "obs_type": "grayscale"}
        env = gymnasium.make(self._spec, **(config.kwargs | request.render_kwargs() | raw))
        env = gymnasium.wrappers.AtariPreprocessing(
            env, frame_skip=config.kwargs.get("frameskip", 4)
        )
        env = gymnasium.wrappers.FrameStackObservation(env, 4)
        limit = config.max_episode_steps
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


@contextlib.contextmanager
def explain_missing_extras() -> Iterator[None]:
    """Replace Gymnasium's error about a missing package by one that names podrace's extra."""
    try:
        yield
    except gymnasium.error.DependencyNotInstalled as error:
        extra = next((extra for word, extra in _EXTRAS.items() if word in str(error).lower()), None)
        advice = f"This env needs the {extra} extra. {install_hint(extra)}" if extra else str(error)
        raise InputError(advice) from None


def _portable(spec: EnvSpec) -> EnvSpec:
    """Replace an entry point in `__main__` by its object, as a worker has another `__main__`."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        return dataclasses.replace(spec, entry_point=load_reference(spec.entry_point))
    return spec
