"""The schema of a run's settings, and how they are read from files, flags and recipes."""
