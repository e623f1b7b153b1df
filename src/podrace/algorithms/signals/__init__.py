"""Rewards beside the env's own, and cloning: parts that any learner can use."""
