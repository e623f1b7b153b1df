"""The public names for writing an env adapter or an algorithm. See docs/extending.md.

They are in two modules so that an adapter, which workers import, does not load JAX.
"""
