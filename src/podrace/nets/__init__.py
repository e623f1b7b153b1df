"""Networks, distributions and the Policy: the one path from an observation to an action."""
