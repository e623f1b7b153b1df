"""Lays networks out for the kernels: their weights in one flat array, and their units in a tile."""

import ctypes
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from podrace.config.images import CONVOLUTIONS, ImageSpec, has_leaky_relus
from podrace.config.schema import MLAGENTS_ACTION_SCALE, NetworkConfig
from podrace.core.spaces import Array, RoleSpec
from podrace.native import structs
from podrace.native.inputs import Inputs
from podrace.native.structs import CONSTANTS, ROW, TILE, address

_WIDEST_PADDING = 48
_ALIGNMENT = 64


class FlatWeights:
    """Where each named array lies once they are joined, in the order given."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self.shapes = {name: np.shape(values) for name, values in arrays.items()}
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        *starts, self.size = np.cumsum([0, *sizes]).tolist()
        self.starts: dict[str, int] = dict(zip(arrays, starts, strict=True))
        self.slices = [
            slice(start, start + size) for start, size in zip(starts, sizes, strict=True)
        ]

    def split(self, flat: Array) -> list[Array]:
        parts = zip(self.slices, self.shapes.values(), strict=True)
        return [flat[part].reshape(shape) for part, shape in parts]

    def span(self, prefix: str) -> tuple[int, int]:
        """Return the start and the size of the arrays under a prefix, which are adjacent."""
        parts = [
            part
            for name, part in zip(self.shapes, self.slices, strict=True)
            if name.startswith(f"{prefix}.")
        ]
        return parts[0].start, parts[-1].stop - parts[0].start


def join(arrays: Any) -> Array:
    return np.concatenate([np.asarray(values).ravel() for values in arrays], dtype=np.float32)


class Rows(NamedTuple):
    """Some adjacent rows of a tile."""

    start: int
    size: int
    back_from: int = 0
    """The rows before this one hold observations, which need no gradient."""


class TileLayout:
    """Gives out the rows of a tile to all the networks that one kernel runs."""

    def __init__(self) -> None:
        self.rows = 0
        self.spare = ROW

    def take(self, size: int) -> int:
        self.rows += size
        return self.rows - size

    def need_spare(self, floats: int) -> None:
        self.spare = max(self.spare, floats)

    def allocate(self, *, learns: bool) -> tuple[Any, list[Array]]:
        """Return a thread's `Tile`, and the arrays that must live as long as it does."""
        sizes = self.rows * ROW, self.rows * ROW if learns else 0, self.spare
        values, gradients, spare = arrays = [aligned_zeros(size) for size in sizes]
        tile = structs.new(
            "Tile", values=address(values), gradients=address(gradients), spare=address(spare)
        )
        return tile, arrays


def aligned_zeros(size: int) -> Array:
    """Return floats that begin at a cache line."""
    padded = np.zeros(size + _ALIGNMENT // 4, np.float32)
    skipped = -padded.__array_interface__["data"][0] % _ALIGNMENT // 4
    return padded[skipped : skipped + size]


class NetworkBuilder:
    """Lists the layers of the module whose arrays are under `prefix`, as the JAX code runs them."""

    def __init__(
        self, prefix: str, weights: FlatWeights, config: NetworkConfig, tile: TileLayout
    ) -> None:
        self.layers: list[Any] = []
        self.multiplies = 0
        """For one sample, forward."""
        self._prefix = prefix
        self._weights = weights
        self._config = config
        self._in_bfloat16 = config.precision == "bfloat16"
        self._tile = tile
        self._inputs: Inputs | None = None
        self._kept: list[Any] = []

    def torso(self, name: str, inputs: Inputs, extra_rows: int = 0) -> Rows:
        """Add the image encoders and the hidden layers. `extra_rows` follow the encoded ones."""
        self._inputs = inputs
        encoders = [f"{name}.encoders.{index}" for index in range(len(inputs.images))]
        widths = [self._shape(f"{encoder}.dense.bias")[0] for encoder in encoders]
        size = inputs.width + sum(widths) + extra_rows
        joined = Rows(self._tile.take(size), size, back_from=inputs.width if widths else size)
        inputs.structs[0].first_row = joined.start
        row = joined.start + inputs.width
        for index, image in enumerate(inputs.images):
            pixels = Rows(self._tile.take(image.leaf.size), image.leaf.size, image.leaf.size)
            inputs.structs[1 + index].first_row = pixels.start
            self._encoder(encoders[index], image, pixels, output_row=row)
            row += widths[index]
        return self.mlp(f"{name}.mlp", joined)

    def mlp(self, name: str, rows: Rows) -> Rows:
        index = 0
        while f"{self._prefix}.{name}.layers.{index}.weight" in self._weights.shapes:
            rows = self.dense(f"{name}.layers.{index}", rows, self._config.activation)
            index += 1
        return rows

    def dense(
        self, name: str, rows: Rows, activation: str = "linear", output_row: int | None = None
    ) -> Rows:
        inputs, outputs = self._shape(f"{name}.weight")
        assert inputs == rows.size
        output = Rows(self._tile.take(outputs) if output_row is None else output_row, outputs)
        gain = self._weights.starts.get(f"{self._prefix}.{name}.gain", -1)
        self._add(
            input_row=rows.start,
            output_row=output.start,
            channels=inputs,
            outputs=outputs,
            weight=self.start(f"{name}.weight"),
            bias=self.start(f"{name}.bias"),
            gain=gain,
            normalized_row=self._tile.take(outputs + 1 if gain >= 0 else 0),
            activation=CONSTANTS[activation.upper()],
            slope_row=self._tile.take(outputs if activation == "silu" else 0),
            back_from=rows.back_from,
            in_bfloat16=self._in_bfloat16 and activation != "linear",
        )
        return output

    def start(self, name: str) -> int:
        return self._weights.starts[f"{self._prefix}.{name}"]

    def finish(self, layers: list[Any] | None = None) -> Any:
        """Return a `Network` of these layers, or of all. It is valid as long as this builder."""
        table = structs.array_of("Layer", self.layers if layers is None else layers)
        self._kept.append(table)
        first_weight, weight_count = self._weights.span(self._prefix)
        return structs.new(
            "Network",
            inputs=self._inputs and ctypes.addressof(self._inputs.structs),
            input_count=len(self._inputs.structs) if self._inputs else 0,
            layers=ctypes.addressof(table),
            layer_count=len(table),
            first_weight=first_weight,
            weight_count=weight_count,
        )

    def _encoder(self, name: str, image: ImageSpec, rows: Rows, output_row: int) -> None:
        activation = "leaky_relu" if has_leaky_relus(image.encoder) else "relu"
        height, width, channels = image.shape
        for index, (filters, size, stride) in enumerate(CONVOLUTIONS[image.encoder]):
            input_width = width
            height, width = ((side - size) // stride + 1 for side in (height, width))
            output = Rows(self._tile.take(height * width * filters), height * width * filters)
            self._add(
                input_row=rows.start,
                output_row=output.start,
                channels=channels,
                outputs=filters,
                size=size,
                stride=stride,
                input_width=input_width,
                height=height,
                width=width,
                weight=self.start(f"{name}.convolutions.{index}.kernel"),
                bias=self.start(f"{name}.convolutions.{index}.bias"),
                activation=CONSTANTS[activation.upper()],
                back_from=rows.back_from,
                in_bfloat16=self._in_bfloat16,
            )
            rows, channels = output, filters
        self.dense(f"{name}.dense", rows, activation, output_row)

    def _add(self, **fields: int) -> None:
        dense = {"size": 1, "stride": 1, "input_width": 1, "height": 1, "width": 1, "gain": -1}
        layer = structs.new("Layer", **dense | fields)
        self.layers.append(layer)
        run = layer.size * layer.channels
        self.multiplies += layer.height * layer.width * layer.size * run * layer.outputs
        transposed = layer.width * TILE * (layer.outputs + _WIDEST_PADDING)
        self._tile.need_spare(transposed + run * _WIDEST_PADDING)

    def _shape(self, name: str) -> tuple[int, ...]:
        return self._weights.shapes[f"{self._prefix}.{name}"]


class ActorLayout:
    """The kernels' `Network` and `Head` for an `Actor`."""

    def __init__(
        self,
        prefix: str,
        weights: FlatWeights,
        spec: RoleSpec,
        config: NetworkConfig,
        tile: TileLayout,
    ) -> None:
        self.inputs = Inputs(spec, config, for_actor=True)
        self._builder = builder = NetworkBuilder(prefix, weights, config, tile)
        self.hidden = builder.torso("torso", self.inputs)
        output = builder.dense("head", self.hidden)
        self.network = builder.finish()
        self.multiplies = builder.multiplies
        self._choices = np.array(spec.choices, np.int32)
        atoms, widest = config.atoms or 1, max(spec.choices, default=1)
        tile.need_spare(ROW * max(3 * (atoms + 1), widest, spec.action_dims))
        is_rescaled = config.style == "mlagents" and not config.squash
        self.head = structs.new(
            "Head",
            choices=address(self._choices),
            dimensions=len(spec.choices),
            total_choices=sum(spec.choices),
            widest=widest,
            continuous=spec.continuous,
            output_row=output.start,
            log_std=builder.start("log_std"),
            squash=config.squash,
            mean_scale=1 / MLAGENTS_ACTION_SCALE if is_rescaled else 1,
            epsilon=builder.start("policy_head.epsilon") if config.q_values else -1,
            atoms=atoms,
        )
