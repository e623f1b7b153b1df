"""The learners, and the math that they use. Nothing here knows about processes or envs.

`base.py` has what all built-in learners share. `on_policy.py` and `off_policy.py` build on it, and
each algorithm subclasses one of those two.
"""
