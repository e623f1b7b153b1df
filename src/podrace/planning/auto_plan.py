"""Turns `algorithm.name: auto` into the settings of a learner, once the env has been probed."""

from typing import Any

from podrace.config.auto import LEARNER_SECTIONS, AutoConfig, with_written_names
from podrace.config.layers import Layer, merge
from podrace.config.resolve import ResolvedConfig, resolve
from podrace.config.schema import Config
from podrace.config.values import Schedule
from podrace.config.yaml_writer import to_data
from podrace.envs.factories.base import EnvFactory
from podrace.envs.probe import Probe
from podrace.planning.learner_choice import choose_learner, settings_of
from podrace.planning.task import Task, describe_task

_SOURCE = "podrace's choice of learner"


def with_chosen_learner(
    resolved: ResolvedConfig, probe: Probe, factory: EnvFactory
) -> tuple[ResolvedConfig, str]:
    """Return the settings with the plan below the user's own, and the reason for the plan."""
    config = resolved.config
    task = describe_task(config, probe, factory)
    written = merge(resolved.layers)
    auto = config.auto or AutoConfig()
    held = with_written_names(auto.held, written)
    choice, reason = choose_learner(task, held_settings(config, held))

    plan = settings_of(choice, task)
    if _can_tell_when_to_stop(config, task, held):
        plan["stop"] = {"steps": None}
    can_evaluate = not (factory.outside or factory.only_instance or task.has_rivals)
    starts_from_weights = any(layer.inherited for layer in resolved.layers)
    decided = {
        "step_cost": task.step_cost,
        "held": list(held),
        "evaluate": auto.evaluate and can_evaluate and "window" not in written.get("stop", {}),
        "adapt": auto.adapt and _can_adapt(config, task, factory) and not starts_from_weights,
    }
    on_top = {"algorithm": {"name": choice.algorithm}, "auto": decided}
    layers = [Layer(_SOURCE, plan), *resolved.layers, Layer(_SOURCE, on_top)]
    return resolve(layers, use_recipe=False), reason


def held_settings(config: Config, held: tuple[str, ...]) -> dict[str, Any]:
    """Return the settings with these dotted names, and those of the layout that limit a choice."""
    data = to_data(config)
    settings: dict[str, Any] = {"layout": {"learners": config.layout.learners}}
    for section, _, key in (name.partition(".") for name in held):
        if section in LEARNER_SECTIONS and key in data[section]:
            settings.setdefault(section, {})[key] = data[section][key]
    return settings


def _can_tell_when_to_stop(config: Config, task: Task, held: tuple[str, ...]) -> bool:
    """Rivals' returns show no progress, and a curriculum or a schedule may follow the budget."""
    follows_budget = any(
        isinstance(value, Schedule) and value.start != value.end and value.steps is None
        for name, value in config.algorithm
        if f"algorithm.{name}" in held
    )
    return not (
        task.has_rivals or task.is_written_in_jax or _has_curriculum(config) or follows_budget
    )


def _can_adapt(config: Config, task: Task, factory: EnvFactory) -> bool:
    """A change starts the envs again, and replaces the only learner."""
    is_one_learner = task.roles == 1 and not (config.roles or task.has_rivals)
    is_local = config.layout.learners == 1 and not config.layout.cluster
    return is_one_learner and is_local and not (factory.outside or _has_curriculum(config))


def _has_curriculum(config: Config) -> bool:
    return any(len(parameter.lessons) > 1 for parameter in config.parameters.values())
