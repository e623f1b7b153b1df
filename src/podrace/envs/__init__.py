"""Adapters that put users' envs behind one protocol, and the processes that host them."""
