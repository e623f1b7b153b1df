"""Reads a stored run's env and network settings. It runs no code that the user did not ask for."""

import warnings
from collections.abc import Mapping
from typing import Any

from podrace.config.schema import NetworkConfig
from podrace.config.targets import FMU, kind_of
from podrace.config.yaml_writer import NOT_STORED
from podrace.core.errors import InputError
from podrace.core.references import is_loaded, reference_to


def stored_env(env: Mapping[str, Any], env_id: Any) -> dict[str, Any]:
    """Return a run's stored `env` section, for use with `env_id`, which may be another env's.

    Another env gets the stored arguments only if podrace defines them for both, as for two FMUs.
    """
    kwargs = env.get("kwargs")
    if not kwargs or not isinstance(kwargs, dict):
        return dict(env)
    name = reference_to(env_id) or env_id
    kind = kind_of(env.get("id"))
    takes_same_arguments = kind.options is not None and kind_of(name) is kind
    if env.get("id") not in (name, NOT_STORED) and not takes_same_arguments:
        warnings.warn(
            f"The stored env's arguments, {kwargs}, are not passed to {name}.", stacklevel=3
        )
        kwargs = {}
    elif kind is FMU:  # Only a run that took one step for each action lacks this key.
        kwargs = {"step_by": "control_period"} | kwargs
    return {**env, "kwargs": kwargs}


def stored_network(settings: Mapping[str, Any], custom_override: Any) -> NetworkConfig:
    """Return the stored `settings`, with the user's own `network.custom` if they passed one.

    `custom_override` is a class, a reference, a mapping or None. Without it, a custom network is
    accepted only if its code is already imported.
    """
    custom = settings["custom"]
    if custom is None:
        return NetworkConfig.model_validate(settings)
    if isinstance(custom_override, dict):
        custom = custom | custom_override
    elif custom_override is not None:
        custom = custom | {"id": custom_override}
    elif isinstance(custom["id"], str) and not is_loaded(custom["id"]):
        raise InputError(
            f"This policy uses the network {custom['id']}, and loading runs no code unasked. "
            "Pass network=, with that reference or the class, or to a command --network."
        )
    return NetworkConfig.model_validate({**settings, "custom": custom})
