"""Envs whose agents have names: PettingZoo, OpenSpiel, and those that return dicts of agents."""
