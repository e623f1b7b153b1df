"""Envs written in JAX, with gymnax's calling convention. They load only when one is used."""
