from podrace.diagnosis.profile import attribute_wall_time as wall_clock  # noqa: F401
from podrace.diagnosis.profile import slowest_stage as bottleneck  # noqa: F401
