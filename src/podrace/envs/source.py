"""Turns the `env` setting into an object that can make those envs in any process."""

import contextlib
import functools
import inspect
import pickle
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle
import gymnasium

from podrace.config import targets
from podrace.config.resolve import ResolvedConfig
from podrace.config.yaml_writer import find_not_stored
from podrace.core.episodes import PARAMETERS
from podrace.core.errors import InputError
from podrace.core.heartbeat import Heartbeat, Phase
from podrace.core.offsets import Offsets, offsets_of
from podrace.core.restarts import RestartBudget, RestartLimit
from podrace.core.seeding import seed_global_generators
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Env, Samplers, configure
from podrace.envs.assembly import EnvAssembler
from podrace.envs.curriculum import samplers_at
from podrace.envs.env_types import as_game, is_jax_env, is_single_env
from podrace.envs.factories.base import EnvFactory, EnvRequest
from podrace.envs.factories.gym import explain_missing_extras
from podrace.envs.factories.instance import keep_open
from podrace.envs.factories.wrappers import apply_wrapper, find_wrapper_problem
from podrace.envs.foreign import to_gymnasium
from podrace.envs.games.agent_groups import AgentMapping
from podrace.envs.games.game import Game
from podrace.envs.games.openspiel import is_openspiel_game
from podrace.envs.guard import call_guarded
from podrace.envs.inspection import claim_env
from podrace.envs.parameters import EnvParameters


@dataclass(frozen=True)
class EnvSource:
    """A factory, with everything else that is needed to open a run's envs.

    An *instance* is what one call of the factory returns: one env, or a batch of envs.
    """

    factory: EnvFactory
    info_keys: Sequence[str] = ()
    naming: AgentMapping = field(default_factory=AgentMapping)
    render_mode: str | None = None
    outer_wrapper: Callable[[Any], Any] | None = None
    """A wrapper for each instance, which is applied after the user's own wrappers."""
    samplers: Samplers = field(default_factory=dict)
    offsets: Offsets = field(default_factory=dict)
    for_evaluation: bool = False
    """Whether the envs are for evaluation, and run beside the training envs."""
    device: Any = None
    """The JAX device on which the host steps an env that is written in JAX."""
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Distinguishes this run's envs from those of another run in the same process."""

    @classmethod
    def find(
        cls, resolved: ResolvedConfig, lessons: Mapping[str, Any] | None = None
    ) -> "EnvSource":
        """Return the config's source, after checking the env, its wrappers and their arguments.

        `lessons` come from a checkpoint, and set the envs' first parameters.
        """
        config = resolved.config
        if setting := find_not_stored(config.env.model_dump(), "env"):
            raise InputError(_describe_unstored_setting(setting))
        factory: EnvFactory = targets.kind_of(config.env.id).factory.load()(resolved)
        if problem := factory.find_argument_problem():
            raise resolved.error("env.kwargs", problem)
        for wrapper in config.env.wrappers:
            if problem := find_wrapper_problem(wrapper):
                raise resolved.error("env.wrappers", problem)
        samplers = samplers_at(config, lessons)
        drawn = [PARAMETERS + name for name in samplers]
        info_keys = tuple(dict.fromkeys([*config.metrics.info_keys, *factory.info_keys, *drawn]))
        source = cls(factory, info_keys, AgentMapping.of(config), samplers=samplers)
        factory.verify(lambda other: replace(source, factory=other).open(Heartbeat(), range(1), 0))
        return source

    @property
    def sized(self) -> bool:
        """Whether one instance holds as many envs as are requested."""
        return self.factory.sized

    def with_offsets_of(self, specs: Mapping[str, RoleSpec]) -> "EnvSource":
        """Return a source whose roles have these offsets, such as those of saved weights."""
        offsets = {role: offsets_of(spec) for role, spec in specs.items()}
        return replace(self, offsets={**self.offsets, **offsets})

    def pack(self, dumps: Callable[[Any], bytes] = cloudpickle.dumps) -> bytes:
        """Serialise this for a worker, with any envs that the user's own code registered."""
        if self.factory.in_process_only:
            raise InputError(f"There can be no workers: {self.factory.in_process_only}.")
        packed_specs = []
        for spec in self.factory.gym_specs():
            with contextlib.suppress(Exception):  # Most of them are not needed.
                packed_specs.append(dumps(spec))
        try:
            return dumps((self, packed_specs))
        except Exception as error:
            raise InputError(
                f"The function that makes the env cannot be sent to a worker ({error}). Create "
                "such objects inside the function, or use 0 workers."
            ) from None

    @staticmethod
    def unpack(packed: bytes, loads: Callable[[bytes], Any] = pickle.loads) -> "EnvSource":
        source, packed_specs = loads(packed)
        for packed_spec in packed_specs:
            with contextlib.suppress(Exception):
                spec = loads(packed_spec)
                gymnasium.registry.setdefault(spec.id, spec)
        return source

    def open(
        self,
        heartbeat: Heartbeat,
        envs: range,
        global_seed: int,
        budget: RestartBudget | None = None,
    ) -> Env:
        """Make enough instances to hold `envs`. With a `budget`, one that fails is replaced."""
        seed_global_generators(global_seed)
        env_parameters = EnvParameters(self.samplers)
        make_instance = functools.partial(self._make_instance, heartbeat, env_parameters, len(envs))
        instances = self._make_instances(make_instance, heartbeat, envs)
        if budget is None or self.factory.outside:  # Such an adapter restarts its own programs.
            budget = RestartBudget(RestartLimit())
        assembler = EnvAssembler(
            first_env=envs.start,
            heartbeat=heartbeat,
            budget=budget,
            make_instance=make_instance,
            env_parameters=env_parameters,
            info_keys=self.info_keys,
            naming=self.naming,
            max_episode_steps=self.factory.config.max_episode_steps,
            offsets=self.offsets,
        )
        return assembler.assemble(instances)

    def open_instance(self, heartbeat: Heartbeat, envs: range, global_seed: int) -> tuple[Env, Any]:
        """Open `envs`, which must be one instance. Return the `Env`, and the instance inside it."""
        instances: list[Any] = []

        def keep(instance: Any) -> Any:
            instances.append(instance)
            return self.outer_wrapper(instance) if self.outer_wrapper else instance

        env = replace(self, outer_wrapper=keep).open(heartbeat, envs, global_seed)
        return env, instances.pop()

    def open_compiled(self, heartbeat: Heartbeat, envs: range) -> Any:
        """Return the `JaxEnvAdapter`. The probe must have found that the env is written in JAX."""
        heartbeat.enter(Phase.CONSTRUCTION, envs.start, len(envs))
        no_parameters = EnvParameters({})
        return call_guarded(
            heartbeat, self._make_instance, heartbeat, no_parameters, len(envs), envs.start
        )

    def _make_instances(
        self, make_instance: Callable[[int], Any], heartbeat: Heartbeat, envs: range
    ) -> list[Any]:
        """Return instances that together hold `envs`. If one fails, close the others."""
        instances = []
        next_env = envs.start
        try:
            while next_env < envs.stop:
                heartbeat.enter(Phase.CONSTRUCTION, next_env, len(envs) if self.sized else 1)
                instance = call_guarded(heartbeat, make_instance, next_env)
                instances.append(instance)
                next_env += 1 if _is_one_env(instance) else instance.num_envs
        except BaseException:
            for instance in instances:
                with contextlib.suppress(Exception):
                    instance.close()
            raise
        if self.sized and next_env != envs.stop:
            raise InputError(
                f"Asked for num_envs={len(envs)}, the env made {next_env - envs.start}."
            )
        return instances

    def _make_instance(
        self, heartbeat: Heartbeat, env_parameters: EnvParameters, num_envs: int, first_env: int
    ) -> Any:
        config = self.factory.config
        request = EnvRequest(
            num_envs=num_envs,
            first_env=first_env,
            heartbeat=heartbeat,
            render_mode=self.render_mode,
            for_evaluation=self.for_evaluation,
        )
        with explain_missing_extras():
            env = to_gymnasium(self.factory.make(request))
            if env is not None:
                for wrapper in config.wrappers:
                    env = apply_wrapper(env, wrapper)
        if inspect.isfunction(env):
            raise InputError(
                f"{config.label} returned a function. Have it call that, and return the env."
            )
        is_stateless = is_jax_env(env) or is_openspiel_game(env)
        if not (is_stateless or self.factory.only_instance):
            claim_env(env, self.run_id, (first_env, self.for_evaluation), config.label)
        env = self._as_supported_type(env, num_envs)
        if self.factory.only_instance:
            env = keep_open(env)
        env = self._attach_parameters(env, env_parameters)
        return self.outer_wrapper(env) if self.outer_wrapper else env

    def _as_supported_type(self, env: Any, num_envs: int) -> Any:
        """Return a Gymnasium env or vector env, a `Game` or an `Env`."""
        config = self.factory.config
        if is_jax_env(env):
            from podrace.envs.jax_envs.conventions import adapt

            env = adapt(
                env,
                num_envs,
                info_keys=self.info_keys,
                mapping=self.naming,
                max_episode_steps=config.max_episode_steps,
                device=self.device,
            )
        else:
            env = as_game(env) or env
        if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv | Game | Env):
            raise InputError(
                f"{config.label} returned {env!r}. It must return a gymnasium.Env, a vector env, "
                "a PettingZoo env, an OpenSpiel game, an env of dicts by agent, an env in the "
                "convention of gymnax, Brax or Pgx, or a podrace.extend.envs.Env."
            )
        return env

    def _attach_parameters(self, env: Any, env_parameters: EnvParameters) -> Any:
        if _is_one_env(env):
            return env_parameters.attach(env)
        if self.samplers and not hasattr(env, "configure"):
            env.close()
            raise InputError(
                f"parameters are set before each episode, and {self.factory.config.label} resets "
                "its own. Use a single Gymnasium or PettingZoo env."
            )
        if isinstance(env, Env):
            configure(env, self.samplers)
        return env


def _is_one_env(instance: Any) -> bool:
    return is_single_env(instance) or isinstance(instance, Game)


def _describe_unstored_setting(setting: str) -> str:
    """Say how to give a setting again that could not be saved with the run."""
    if setting.startswith("env.wrappers"):
        key, argument = "env.wrappers", '{"wrappers": [...]}'
    elif setting.startswith("env.kwargs"):
        name = setting.split(".")[2]
        key, argument = f"env.kwargs.{name}", f'{{"kwargs": {{"{name}": ...}}}}'
    else:
        key, argument = "env", "make_env"
    return (
        f"This run's {setting} was something that no file can name, such as a lambda, an array or "
        f"a notebook's class. Give it again: env={argument} in Python, or --set {key}=..., where "
        "code is named as file.py:name."
    )
