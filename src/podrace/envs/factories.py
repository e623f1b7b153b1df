"""The kinds of thing that `env.id` can name, and how each makes one instance."""

import contextlib
import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import (
    EnvSpec,
    find_highest_version,
    load_env_creator,
    parse_env_id,
)

from podrace.config.layers import is_atari
from podrace.config.schema import Call, EnvConfig
from podrace.core.errors import InputError, import_extra, install_hint, suggest
from podrace.core.heartbeat import Heartbeat
from podrace.core.references import (
    in_running_script,
    load_place,
    load_reference,
    split_reference,
)
from podrace.core.seeding import RandomStreams
from podrace.envs import envpool
from podrace.envs.games import dicts, openspiel
from podrace.envs.games.game import Game

if TYPE_CHECKING:
    from podrace.envs.probe import Probe
    from podrace.envs.source import EnvSource

_JAX_PREFIX = "jax:"
_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco", "pygame": "video", "opencv": "atari"}


class EnvRequest(NamedTuple):
    envs: int
    render_mode: str | None
    first: int
    """The run's number for the first of them."""
    heartbeat: Heartbeat
    spare: bool
    """Whether they are for evaluation, beside a run's own."""

    def render(self) -> dict[str, Any]:
        return {"render_mode": self.render_mode} if self.render_mode else {}


class EnvFactory:
    """A function, or a reference to one. The other kinds refine it. All can go to a worker."""

    compiled = False
    """Whether it is known beforehand to make an env written in JAX."""
    outside = False
    """Whether its envs are programs of their own, which no seed is known to control."""
    crowded = False
    """Whether each env holds many matches, and shows a role only once its agents appear."""
    in_process_only: str | None = None
    """Why workers cannot make its envs, if they cannot."""
    warnings: Sequence[tuple[str, str]] = ()
    """The kind and the message of each."""

    def __init__(self, config: EnvConfig) -> None:
        self.config = config
        self._code = in_running_script(config.id) if isinstance(config.id, str) else config.id

    @property
    def sized(self) -> bool:
        """Whether it is told how many envs to make, so that one instance is one group."""
        takes_count = "num_envs" in _parameters(_callable(self._code))
        return takes_count and "num_envs" not in self.config.kwargs

    def unknown_argument(self) -> str | None:
        function = _callable(self._code)
        return unknown_argument(function, self.config) or _missing_argument(function, self.config)

    def make(self, request: EnvRequest) -> Any:
        function = _callable(self._code)
        kwargs = _as_annotated(function, self.config.kwargs)
        kwargs |= {"num_envs": request.envs} if self.sized else {}
        kwargs |= request.render() if {"render_mode", "**"} & _parameters(function).keys() else {}
        env, limit = function(**kwargs), self.config.max_episode_steps
        if request.render_mode and getattr(env, "render_mode", None) != request.render_mode:
            raise InputError(
                f"{self.config.label} did not make an env that renders. Give it a render_mode "
                f"parameter, support {request.render_mode!r}, and set the env's render_mode."
            )
        if limit is None or is_jax_env(env) or find_game(env):
            return env
        if not is_single(env):
            raise InputError(
                "env.max_episode_steps cannot reach inside a vector env; set it there."
            )
        return gymnasium.wrappers.TimeLimit(env, limit)

    def close(self) -> None:
        """Let go of whatever it holds for the run."""

    def _keywords(self, request: EnvRequest) -> dict[str, Any]:
        limit = self.config.max_episode_steps
        return (
            self.config.kwargs | request.render() | ({"max_episode_steps": limit} if limit else {})
        )


class Outside(EnvFactory, ABC):
    """Its envs are programs of their own, which start slowly and may connect only once."""

    outside = True

    @abstractmethod
    def probe(
        self,
        heartbeat: Heartbeat,
        source: "EnvSource",
        count: int,
        streams: RandomStreams,
        expected: Collection[str],
        meanwhile: Callable[[], None],
    ) -> "Probe":
        """Look at the run's own first envs, and keep them. Call `meanwhile` as they start."""


class Registered(EnvFactory):
    sized = False

    def __init__(self, config: EnvConfig) -> None:
        self.config = config
        name = split_reference(str(config.id))[1]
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
        spec = portable(gymnasium.registry[name])
        self._spec = dataclasses.replace(spec, disable_env_checker=True, order_enforce=False)

    def unknown_argument(self) -> str | None:
        if not self.config.kwargs:
            return None
        entry: Any = self._spec.entry_point
        with missing_extras_named():
            creator = load_env_creator(entry) if isinstance(entry, str) else entry
        return unknown_argument(creator, self.config, "max_episode_steps", "disable_env_checker")

    def make(self, request: EnvRequest) -> Any:
        return gymnasium.make(self._spec, **self._keywords(request))


class Atari(Registered):
    """With the usual preprocessing: 4 frames a step, 84 by 84 grey, and the last 4 stacked."""

    def make(self, request: EnvRequest) -> Any:
        import_extra("ale_py", "atari")
        config = self.config
        if not config.atari_preprocessing or config.kwargs.get("obs_type") == "ram":
            return super().make(request)
        # The preprocessing reads the emulator's screen itself, so the env's own is made cheap.
        raw: dict[str, Any] = {"frameskip": 1, "obs_type": "grayscale"}
        env = gymnasium.make(self._spec, **(config.kwargs | request.render() | raw))
        env = gymnasium.wrappers.AtariPreprocessing(
            env, frame_skip=config.kwargs.get("frameskip", 4)
        )
        env = gymnasium.wrappers.FrameStackObservation(env, 4)
        limit = config.max_episode_steps
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


class EnvPool(EnvFactory):
    sized = True

    def __init__(self, config: EnvConfig) -> None:
        self.config, self._task = config, str(config.id).removeprefix(envpool.PREFIX)
        envpool.check_task(self._task)

    def unknown_argument(self) -> str | None:
        return _unknown(self.config, envpool.options(self._task))

    def make(self, request: EnvRequest) -> Any:
        return envpool.Pool(self._task, request.envs, **self._keywords(request))


class NamedJax(EnvFactory):
    sized, compiled = False, True

    def __init__(self, config: EnvConfig) -> None:
        self.config = config

    def unknown_argument(self) -> str | None:
        """The registry checks them, as it needs JAX to know them."""

    def make(self, request: EnvRequest) -> Any:
        from podrace.envs.jax_envs import registry

        if request.render_mode:
            raise InputError(f"{self.config.label} does not render.")
        return registry.make(str(self.config.id).removeprefix(_JAX_PREFIX), **self.config.kwargs)


def find_factory(config: EnvConfig) -> EnvFactory:
    name = config.id
    if not isinstance(name, str):
        return EnvFactory(config)
    if name.startswith(envpool.PREFIX):
        return EnvPool(config)
    if name.startswith(_JAX_PREFIX):
        return NamedJax(config)
    if is_atari(name):
        import_extra("ale_py", "atari")
        return Atari(config)
    place, attribute = split_reference(name)
    if place and isinstance(in_running_script(name), str):
        load_place(place)  # Gymnasium's `module:Env-v0` imports the module to register the env.
    is_code = place and all(part.isidentifier() for part in attribute.split("."))
    return (
        EnvFactory(config)
        if is_code and attribute not in gymnasium.registry
        else Registered(config)
    )


def find_wrapper(wrapper: Call, *, vector: bool = False) -> Callable[..., Any]:
    name = wrapper.id
    if not isinstance(name, str) or ":" in name:
        return _callable(in_running_script(name) if isinstance(name, str) else name)
    module: Any = gymnasium.wrappers.vector if vector else gymnasium.wrappers
    if name not in module.__all__:
        raise InputError(
            f"Gymnasium has no {'vector ' * vector}wrapper {name!r}."
            f"{suggest(name, module.__all__)} Name your own as file.py:Wrapper."
        )
    return getattr(module, name)


def wrap(env: Any, wrapper: Call) -> Any:
    if isinstance(env, tuple) and is_jax_env(env):
        return wrap(env[0], wrapper), env[1]
    function = find_wrapper(wrapper, vector=isinstance(env, gymnasium.vector.VectorEnv))
    return function(env, **_as_annotated(function, wrapper.kwargs))


def unknown_argument(function: Callable[..., Any], call: Call, *also: str) -> str | None:
    """Describe a keyword argument that `function` would refuse, if there is one."""
    parameters = _parameters(function)
    return None if "**" in parameters else _unknown(call, [*parameters, *also])


def _missing_argument(function: Callable[..., Any], call: Call) -> str | None:
    with contextlib.suppress(TypeError, ValueError):
        for name, it in inspect.signature(function).parameters.items():
            needed = it.default is it.empty and it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
            if needed and name not in (*call.kwargs, "num_envs"):
                return f"{call.label} needs the argument {name!r}. Give it as env.kwargs.{name}."
    return None


def _unknown(call: Call, known: list[str]) -> str | None:
    for key in call.kwargs:
        if key not in known:
            hint = suggest(key, known) or f" It takes: {', '.join(known) or 'none'}."
            return f"{call.label} has no argument {key!r}.{hint}"
    return None


def is_single(env: Any) -> bool:
    return isinstance(env, gymnasium.Env) and not isinstance(env, gymnasium.vector.VectorEnv)


def is_jax_env(made: Any) -> bool:
    """In gymnax's convention the spaces are methods. `made` may be an env and its parameters."""
    env = made[0] if isinstance(made, tuple) and len(made) == 2 else made
    by_methods = inspect.isroutine(getattr(env, "observation_space", None))
    return by_methods and hasattr(env, "step") and find_game(env) is None


def find_game(made: Any) -> Game | None:
    return openspiel.Spiel(made) if openspiel.is_spiel(made) else dicts.as_game(made)


def portable(spec: EnvSpec) -> EnvSpec:
    """A worker has another `__main__`, so an entry point there must travel as the object."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        return dataclasses.replace(spec, entry_point=load_reference(spec.entry_point))
    return spec


@contextlib.contextmanager
def missing_extras_named() -> Any:
    try:
        yield
    except gymnasium.error.DependencyNotInstalled as error:
        extra = next((extra for word, extra in _EXTRAS.items() if word in str(error).lower()), None)
        advice = f"This env needs the {extra} extra. {install_hint(extra)}" if extra else str(error)
        raise InputError(advice) from None


def _callable(code: Any) -> Callable[..., Any]:
    return load_reference(code) if isinstance(code, str) else code


def _parameters(function: Callable[..., Any]) -> dict[str, str]:
    """Return each parameter's annotation as text, with "**" if any keyword is taken."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {"**": ""}
    return {"**" if p.kind is p.VAR_KEYWORD else p.name: str(p.annotation) for p in parameters}


def _as_annotated(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """YAML has only lists, so make a tuple of one whose parameter is declared as a tuple."""
    wanted = {name for name, text in _parameters(function).items() if "tuple" in text.lower()}
    return {k: tuple(v) if k in wanted and isinstance(v, list) else v for k, v in kwargs.items()}
