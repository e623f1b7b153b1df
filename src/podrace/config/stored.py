"""A checkpoint's network settings, which may name code that only a user may have imported."""

from collections.abc import Mapping
from typing import Any

from podrace.config.schema import NetworkConfig
from podrace.core.errors import InputError
from podrace.core.references import is_loaded


def stored_network(settings: Mapping[str, Any], given: Any) -> NetworkConfig:
    """`given` is the user's `network.custom`, or None: a class, a reference, or a mapping."""
    if (custom := settings["custom"]) is not None:
        if given is None and isinstance(custom["id"], str) and not is_loaded(custom["id"]):
            raise InputError(
                f"This policy uses the network {custom['id']}, and loading runs no code unasked. "
                "Pass network=, with that reference or the class, or to a command --network."
            )
        changes = {} if given is None else given if isinstance(given, dict) else {"id": given}
        settings = {**settings, "custom": custom | changes}
    return NetworkConfig.model_validate(settings)
