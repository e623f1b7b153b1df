"""The env on which a run is evaluated, if that is not the one on which it trains."""

from contextlib import closing
from dataclasses import replace

from podrace.config.layers import Layer, merge, overlay
from podrace.config.resolve import ResolvedConfig, resolve
from podrace.core.seeding import global_generators_restored
from podrace.envs.probe import Probe
from podrace.envs.source import EnvSource
from podrace.workers.in_process import InProcessSupervisor
from podrace.workers.reaper import Reaper


def with_evaluation_env(resolved: ResolvedConfig) -> ResolvedConfig:
    """Return the settings with `eval.env` applied to `env`."""
    if resolved.config.eval.env is None:
        return resolved
    settings = merge(resolved.layers)
    changes = {key: value for key, value in settings["eval"]["env"].items() if value is not None}
    is_other_env = changes.get("id", settings["env"]["id"]) != settings["env"]["id"]
    env = overlay(settings["env"] | ({"kwargs": {}} if is_other_env else {}), changes)
    layers = [layer.with_only(layer.data.keys() - {"env"}) for layer in resolved.layers]
    return resolve([*layers, Layer("eval.env", {"env": env})], use_recipe=False)


def find_evaluation_source(
    resolved: ResolvedConfig, source: EnvSource, probe: Probe, reaper: Reaper
) -> EnvSource | None:
    """Return the source of `eval.env` if the run will need it, after trying one of its envs."""
    config = resolved.config
    if not (config.eval.every_steps or (config.auto and config.auto.evaluate)):
        return None
    if config.eval.env is None or config.eval.env.id in (None, config.env.id):
        if source.factory.only_instance:
            raise resolved.error(
                "eval.every_steps",
                "an evaluation would cut short the episodes of the only env. Give another as "
                "eval.env, or pass a function that makes the env.",
            )
        if config.eval.env is None:
            return None
    other = EnvSource.find(with_evaluation_env(resolved))
    other = replace(other, offsets=source.offsets, samplers=source.samplers, for_evaluation=True)
    if other.factory.outside:  # Such a program is slow to start, and its roles may appear later.
        return other
    with (
        global_generators_restored(),
        closing(InProcessSupervisor(config.layout, reaper)) as supervisor,
        supervisor.running(),
        closing(other.open(supervisor.new_heartbeat(), range(1), config.seed)) as env,
    ):
        env.reset([config.seed] * env.num_envs)
        if env.roles.keys() != probe.roles.keys():
            names = f"{', '.join(env.roles)}, not {', '.join(probe.roles)}"
            raise resolved.error("eval.env", f"the roles of eval.env are {names}.")
        for role, spec in env.roles.items():
            if difference := spec.difference(probe.roles[role]):
                raise resolved.error("eval.env", f"in eval.env, {difference}.")
    return other
