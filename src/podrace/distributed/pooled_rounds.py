from podrace.distributed.multi_host_placement import MultiHostPlacement as PooledRounds  # noqa: F401
