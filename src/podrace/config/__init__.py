"""The schema of a run's settings, and how files, flags and recipes fill it."""
