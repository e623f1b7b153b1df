"""Turns the `env` setting into something that can make those envs in any process."""

import contextlib
import inspect
import pickle
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import gymnasium

from podrace.config.resolve import ResolvedConfig
from podrace.config.yaml_writer import find_not_stored
from podrace.core.errors import InputError, import_extra
from podrace.core.heartbeat import Heartbeat, Phase
from podrace.core.lessons import Samplers
from podrace.core.restarts import RestartBudget, RestartLimit
from podrace.core.seeding import seed_global_generators
from podrace.core.steps import Env, configure
from podrace.envs import factories
from podrace.envs.claims import claim
from podrace.envs.concatenated import ConcatenatedEnvs
from podrace.envs.curriculum import samplers_at
from podrace.envs.factories import EnvFactory, EnvRequest, is_jax_env, is_single
from podrace.envs.games.adapter import Games
from podrace.envs.games.factories import find_game_factory
from podrace.envs.games.game import Game
from podrace.envs.games.naming import Naming
from podrace.envs.games.openspiel import is_spiel
from podrace.envs.guard import GuardedEnv, guarded
from podrace.envs.gym_single import SingleEnvs
from podrace.envs.gym_vector import VectorEnvs
from podrace.envs.parameters import EnvParameters
from podrace.envs.restarter import EnvRestarter, RestartingBatch
from podrace.fmu.options import is_fmu
from podrace.unity.factory import Unity


@dataclass(frozen=True)
class EnvSource:
    """An *instance* is what one call of the factory returns: one env, or a batch."""

    factory: EnvFactory
    info_keys: Sequence[str] = ()
    naming: Naming = field(default_factory=Naming)
    render_mode: str | None = None
    outermost: Callable[[Any], Any] | None = None
    """Is shown each instance after the user's own wrappers, and may wrap it."""
    samplers: Samplers = field(default_factory=dict)
    spare: bool = False
    run: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Tells this run's envs from those of another in the same process."""

    @classmethod
    def find(
        cls, resolved: ResolvedConfig, lessons: Mapping[str, Any] | None = None
    ) -> "EnvSource":
        """Check that the env, its wrappers and their arguments exist, without making one.

        `lessons` are a checkpoint's, whose parameters the envs are to begin with.
        """
        config = resolved.config.env
        if setting := find_not_stored(config.model_dump(), "env"):
            raise InputError(_ask_again(setting))
        factory: EnvFactory | None
        if is_fmu(config.id):
            factory = import_extra("podrace.fmu.factory", "fmu").Fmu(resolved)
        else:
            factory = Unity(resolved) if config.is_unity else find_game_factory(config)
        factory = factory or factories.find_factory(config)
        if problem := factory.unknown_argument():
            raise resolved.error("env.kwargs", problem)
        for wrapper in config.wrappers:
            if problem := factories.unknown_argument(factories.find_wrapper(wrapper), wrapper):
                raise resolved.error("env.wrappers", problem)
        whole, samplers = resolved.config, samplers_at(resolved.config, lessons)
        return cls(factory, whole.metrics.info_keys, Naming.of(whole), samplers=samplers)

    @property
    def sized(self) -> bool:
        return self.factory.sized

    def pack(self, dumps: Callable[[Any], bytes] = cloudpickle.dumps) -> bytes:
        """Serialise for a worker, with any envs that the user's own code registered."""
        if self.factory.in_process_only:
            raise InputError(f"There can be no workers: {self.factory.in_process_only}.")
        registered = []
        for spec in gymnasium.registry.values() if type(self.factory) is EnvFactory else ():
            if not str(spec.entry_point).startswith("gymnasium."):
                with contextlib.suppress(Exception):
                    registered.append(dumps(factories.portable(spec)))
        try:
            return dumps((self, registered))
        except Exception as error:
            raise InputError(
                f"The function that makes the env cannot be sent to a worker ({error}). Create "
                "such objects inside the function, or use 0 workers."
            ) from None

    @staticmethod
    def unpack(packed: bytes, loads: Callable[[bytes], Any] = pickle.loads) -> "EnvSource":
        source, registered = loads(packed)
        for item in registered:
            with contextlib.suppress(Exception):
                spec = loads(item)
                gymnasium.registry.setdefault(spec.id, spec)
        return source

    def open(
        self,
        heartbeat: Heartbeat,
        envs: range,
        global_seed: int,
        budget: RestartBudget | None = None,
    ) -> Env:
        """Make enough instances to hold `envs`. With a `budget`, one that raises is made anew."""
        seed_global_generators(global_seed)
        parts: list[Any] = []
        first, env_parameters = envs.start, EnvParameters(self.samplers)
        try:
            while first < envs.stop:
                heartbeat.enter(Phase.CONSTRUCTION, first, len(envs) if self.sized else 1)
                parts.append(
                    guarded(heartbeat, self._make, heartbeat, first, len(envs), env_parameters)
                )
                alone = is_single(parts[-1]) or isinstance(parts[-1], Game)
                first += 1 if alone else parts[-1].num_envs
        except BaseException:
            for part in parts:
                with contextlib.suppress(Exception):
                    part.close()
            raise
        if self.sized and first != envs.stop:
            raise InputError(f"Asked for num_envs={len(envs)}, the env made {first - envs.start}.")
        if budget is None or self.factory.outside:  # Such an adapter restarts its own programs.
            budget = RestartBudget(RestartLimit())

        def make(first: int) -> Any:
            return self._adapt(self._make(heartbeat, first, len(envs), env_parameters))

        place = heartbeat, envs.start, EnvRestarter(make, budget, heartbeat, envs.start, 1)
        if isinstance(parts[0], Game):
            limit = self.factory.config.max_episode_steps
            games = Games(parts, self.naming, self.info_keys, limit, *place)
            return GuardedEnv(games, heartbeat, envs.start, 1, env_parameters)
        if is_single(parts[0]):
            return GuardedEnv(
                SingleEnvs(parts, self.info_keys, *place), heartbeat, envs.start, 1, env_parameters
            )
        batches = []
        for i, batch in enumerate(map(self._adapt, parts)):
            own = heartbeat, envs.start + i * batch.num_envs, batch.num_envs
            if budget.allowance.restarts:
                batch = RestartingBatch(batch, EnvRestarter(make, budget, *own))
            batches.append(GuardedEnv(batch, *own))
        return batches[0] if len(batches) == 1 else ConcatenatedEnvs(batches)

    def open_compiled(self, heartbeat: Heartbeat, envs: range) -> Any:
        """Return the `JaxEnvs` of a source that the probe found to make them."""
        heartbeat.enter(Phase.CONSTRUCTION, envs.start, len(envs))
        return guarded(heartbeat, self._make, heartbeat, envs.start, len(envs), EnvParameters({}))

    def _adapt(self, batch: Any) -> Env:
        is_vector = isinstance(batch, gymnasium.vector.VectorEnv)
        return VectorEnvs(batch, self.info_keys) if is_vector else batch

    def _make(
        self, heartbeat: Heartbeat, first: int, count: int, env_parameters: EnvParameters
    ) -> Any:
        config = self.factory.config
        with factories.missing_extras_named():
            env = self.factory.make(
                EnvRequest(count, self.render_mode, first, heartbeat, self.spare)
            )
            for wrapper in config.wrappers if env is not None else ():
                env = factories.wrap(env, wrapper)
        if inspect.isfunction(env):
            raise InputError(
                f"{config.label} returned a function. Have it call that, and return the env."
            )
        if not (is_jax_env(env) or is_spiel(env)):  # Those hold no state.
            claim(env, self.run, (first, self.spare), config.label)
        env = factories.find_game(env) or env
        if is_jax_env(env):
            from podrace.envs.jax_envs.adapter import JaxEnvs

            env = JaxEnvs(env, count, self.info_keys, config.max_episode_steps)
        if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv | Game | Env):
            raise InputError(
                f"{config.label} returned {env!r}. It must return a gymnasium.Env, a vector env, "
                "a PettingZoo env, an OpenSpiel game, an env of dicts by agent, an env in gymnax's "
                "convention or a podrace.extend.envs.Env."
            )
        if is_single(env) or isinstance(env, Game):
            env = env_parameters.attach(env)
        elif self.samplers and not hasattr(env, "configure"):
            env.close()
            raise InputError(
                f"parameters are set before each episode, and {config.label} resets its own. Use "
                "a single Gymnasium or PettingZoo env."
            )
        elif isinstance(env, Env):
            configure(env, self.samplers)
        return self.outermost(env) if self.outermost else env


def _ask_again(setting: str) -> str:
    key, argument = "env", "make_env"
    if setting.startswith("env.wrappers"):
        key, argument = "env.wrappers", '{"wrappers": [...]}'
    elif setting.startswith("env.kwargs"):
        name = setting.split(".")[2]
        key, argument = f"env.kwargs.{name}", f'{{"kwargs": {{"{name}": ...}}}}'
    return (
        f"This run's {setting} was something that no file can name, such as a lambda, an array or "
        f"a notebook's class. Give it again: env={argument} in Python, or --set {key}=..., where "
        "code is named as file.py:name."
    )
