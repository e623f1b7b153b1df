"""Predicts and explains where a run's time goes, and notices when it is not learning.

Before a run, `footprint` estimates its memory and arithmetic, and `cost_model` picks a layout.

During a run and after it, `profile` adds up the measured spans, and `facts` holds what is known
from the plan. `measured_run` fits the cost model to these, and `learning_cost` does the same for
the update. From that fit, `bottlenecks` names what limits the run, and `advice` ranks the changes
that would help. A simulator adds its own through `simulators`. `explanation` joins the results.

`alarms` and `return_alarms` watch the learning itself.
"""
