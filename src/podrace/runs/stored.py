from podrace.runs.loading import (  # noqa: F401
    check_fit,
    network_layer,
    open_checkpoint,
    stored_layers,
)
