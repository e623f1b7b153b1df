"""Describes how a policy is wired to an FMU, for whoever deploys that policy."""

from typing import Any

from podrace.fmu.task import Task

_RANGE_KEYS = "bounds", "values", "max_increment", "increments"


def describe_interface(model_name: str, task: Task) -> dict[str, Any]:
    """Return JSON data, with an entry for each element of the observation and of the action."""
    actions = []
    for variable, config in task.actions.inputs:
        ranges = {key: value for key, value in config if key in _RANGE_KEYS and value}
        actions += [
            {"name": name, "unit": variable.unit, **ranges} for name in variable.element_names()
        ]
    return {
        "model": model_name,
        "sample_time": task.simulation.control_period,
        "observations": [
            {"name": name, "unit": task.unit_of(name)} for name in task.observation_names
        ],
        "actions": actions,
    }
