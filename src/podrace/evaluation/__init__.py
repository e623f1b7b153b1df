"""Plays episodes with fixed weights, to score, record or watch a policy."""
