"""Unity players as envs, over the protocol of ML-Agents."""
