"""Multi-agent envs whose agents have names: PettingZoo, OpenSpiel, and RLlib-style envs."""
