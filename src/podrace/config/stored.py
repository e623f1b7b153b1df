"""Reads a checkpoint's network settings, and runs no code that the user did not ask for."""

from collections.abc import Mapping
from typing import Any

from podrace.config.schema import NetworkConfig
from podrace.core.errors import InputError
from podrace.core.references import is_loaded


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
