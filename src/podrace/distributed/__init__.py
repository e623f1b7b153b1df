"""Spreads a run over several machines: rollouts on Ray, and learners on several hosts."""
