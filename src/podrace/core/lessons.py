from podrace.core.steps import Lesson, Sampler, Samplers  # noqa: F401
