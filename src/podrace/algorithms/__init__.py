"""Return estimators, losses and learners. Algorithms know no process."""
