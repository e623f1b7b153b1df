"""The settings that a policy's network shares with a reward signal's."""

from typing import Literal

from podrace.config.values import Activation, Encoder, Section, Widths


class TorsoConfig(Section):
    hidden: Widths = (64, 64)
    """The widths of the dense layers."""
    activation: Activation = "tanh"
    """Follows each of them."""
    rms_norm: bool = False
    """Normalise each dense layer's outputs before the activation; see
    [networks](algorithms.md#networks)."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The type in which hidden layers compute during training; see
    [precision](gpus.md#precision). The weights are always float32."""
    normalize_observations: bool = True
    """Standardise Box observations other than images, and clip at ±10."""
    encoder: Literal["auto", "flat", Encoder] = "auto"
    """For images; see [networks](algorithms.md#networks). `flat` is none, and those after `small`
    are ML-Agents'."""
    style: Literal["podrace", "mlagents"] = "podrace"
    """`mlagents` has its initial weights, its clip at ±5, and continuous actions that reach their
    bounds at ±3."""
    hypernetwork: bool = False
    """Compute the last layer's weights from Unity's goal observations."""
