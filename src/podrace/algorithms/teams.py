from podrace.algorithms.mappo import POCA  # noqa: F401
