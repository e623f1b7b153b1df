"""The types and small utilities that every other package uses. Nothing here imports JAX."""
