from podrace.diagnosis.cost_model import Layout, Machine, Workload  # noqa: F401
from podrace.diagnosis.cost_model import PlacementName as Name  # noqa: F401
from podrace.diagnosis.cost_model import choose_quickest_layout as choose  # noqa: F401
