"""Collects experience: takes a `PolicyVersion`, steps the envs, and returns a `Round`.

From the outside in: a `Placement` starts rollout workers, which a `RolloutQueue` connects to the
learner. A worker has an `EnvRunner` for each of its groups of envs, and an env runner has a
`RoleRunner` for each role, which runs the inference and records the transitions.
"""
