"""Worker processes: starting them, calling them, and leaving none behind."""
