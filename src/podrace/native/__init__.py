"""Fused CPU kernels in C, for inference and for the updates of PPO, SAC and DQN.

They are compiled for the CPU at hand on first use. The JAX code is their reference, and runs
whatever they do not cover. This package needs no JAX, so a rollout worker can do without it.
"""
