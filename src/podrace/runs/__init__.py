"""The run folder: checkpoints, logs and the summary."""
