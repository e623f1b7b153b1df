"""Envs that are written in JAX. Only this file loads without JAX."""

from typing import NamedTuple


class JaxTraits(NamedTuple):
    """What a run's defaults need to know about an env that is written in JAX."""

    is_physics: bool = False
    is_board_game: bool = False
    critic_only: tuple[str, ...] = ()
    """The parts of the observation that the env means for the critic alone."""


class JaxBatch:
    """The base of the adapters, by which the probe recognises one without importing JAX."""

    traits: JaxTraits
    warnings: list[tuple[str, str]]
    """The kind and the message of each warning about the env."""
