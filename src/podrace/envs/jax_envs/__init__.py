"""Envs that are written in JAX and follow gymnax's API. Only this file loads without JAX."""


class CompilableEnv:
    """The base of `JaxEnvAdapter`, by which the probe recognises one without importing JAX."""

    warnings: list[tuple[str, str]]
    """The kind and the message of each warning about the env."""
