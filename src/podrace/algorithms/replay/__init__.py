"""The replay buffer, and the way from it to a compiled gradient step."""
