from podrace.envs.inspection import claim_env as claim  # noqa: F401
