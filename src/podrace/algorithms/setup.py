from podrace.algorithms.base import LearnerSetup  # noqa: F401
from podrace.algorithms.registry import (  # noqa: F401
    learner_class,
    learner_metric_names,
    works_across_hosts,
)
