"""Which networks the kernels can run. They cover the built-in dense and convolutional ones."""

import numpy as np

from podrace.config.images import CONVOLUTIONS, find_images
from podrace.config.schema import NetworkConfig
from podrace.core.spaces import RoleSpec

_MOST_FEATURES = 100_000
"""Beyond this, a thread's tile would take more than about 100 MB."""


def covers(spec: RoleSpec, network: NetworkConfig) -> bool:
    if network.memory or network.custom:
        return False
    leaves = [leaf for leaf in spec.observation if leaf.size]
    if any(leaf.form == "entities" or (leaf.goal and network.hypernetwork) for leaf in leaves):
        return False
    if network.frame_stack * sum(leaf.width for leaf in leaves) > _MOST_FEATURES:
        return False
    return all(
        image.encoder in CONVOLUTIONS and network.frame_stack == 1 and image.leaf.storage != np.int8
        for image in find_images(spec, network)
    )
