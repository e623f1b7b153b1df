"""ML-Agents' trainer files, read as podrace's settings."""
