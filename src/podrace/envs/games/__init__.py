"""Multi-agent envs as games of named agents: PettingZoo, OpenSpiel, RLlib's style and tuples."""
