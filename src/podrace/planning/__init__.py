"""Measures the env and settles a run's sizes, devices and layout before it starts."""
