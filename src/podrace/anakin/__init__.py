"""Whole rounds on the device, for envs written in JAX (Anakin; Hessel et al. 2021)."""
