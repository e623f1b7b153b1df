from podrace.core.validation import BROKEN_RESET_ADVICE as CAUSE  # noqa: F401
from podrace.core.validation import describe_broken_reset as describe  # noqa: F401
from podrace.core.validation import reset_looks_broken as look_broken  # noqa: F401
