"""Collects experience: rollout workers, their env runners, and where they are placed."""
