from podrace.diagnosis.bottlenecks import format_seconds  # noqa: F401
