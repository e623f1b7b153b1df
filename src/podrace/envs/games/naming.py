from podrace.envs.games.agent_groups import AgentMapping as Naming  # noqa: F401
