"""Trains games that are made for the Godot RL Agents plugin, and exports models for it."""
