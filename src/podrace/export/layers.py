"""The layers of `podrace.nets`, each as ONNX operators. Images have their channels first here."""

from collections.abc import Callable, Sequence

import numpy as np

from podrace.export.graph import Rows, join
from podrace.nets.attention import PADDING_BELOW, Attention, EntityEncoder
from podrace.nets.convolution import Conv
from podrace.nets.encoders import ConvStack, Residual
from podrace.nets.layers import MLP, Dense
from podrace.nets.memory import Memory
from podrace.nets.torsos import Hypernetwork


def tanh(x: Rows) -> Rows:
    """Unity's own models have no Tanh or Elu, so its exports make do without."""
    return (x * 2).op("Sigmoid") * 2 - 1 if x.graph.for_unity else x.op("Tanh")


def _elu(x: Rows) -> Rows:
    return x.op("Relu") + (x.clip(high=0).op("Exp") - 1) if x.graph.for_unity else x.op("Elu")


ACTIVATIONS: dict[str, Callable[[Rows], Rows]] = {
    "tanh": tanh,
    "relu": lambda x: x.op("Relu"),
    "silu": lambda x: x * x.op("Sigmoid"),
    "elu": _elu,
}


def dense(layer: Dense, x: Rows) -> Rows:
    return x.op("Gemm", layer.weight.T, layer.bias, shape=layer.bias.shape, transB=1)


def mlp(layers: MLP, x: Rows) -> Rows:
    for layer in layers.layers:
        x = ACTIVATIONS[layers.activation](dense(layer, x))
    return x


def _layer_norm(x: Rows) -> Rows:
    centred = x - x.reduce("Mean", 0)
    return centred / ((centred * centred).reduce("Mean", 0) + 1e-5).op("Sqrt")


def _convolve(layer: Conv, x: Rows) -> Rows:
    size, stride, padding = len(layer.kernel), layer.stride, layer.padding
    sides = ((side + 2 * padding - size) // stride + 1 for side in x.shape[1:])
    return x.op(
        "Conv",
        layer.kernel.transpose(3, 2, 0, 1),
        layer.bias,
        shape=(len(layer.bias), *sides),
        kernel_shape=[size] * 2,
        strides=[stride] * 2,
        pads=[padding] * 4,
        dilations=[1, 1],
        group=1,
    )


def _pool(x: Rows, *, overlapping: bool) -> Rows:
    size = 3 if overlapping else 2
    extra = [0 if overlapping else side % 2 for side in x.shape[1:]]
    sides = ((side + n - size) // 2 + 1 for side, n in zip(x.shape[1:], extra, strict=True))
    window = {"kernel_shape": [size] * 2, "strides": [2, 2], "pads": [0, 0, *extra]}
    return x.op("MaxPool", shape=(x.shape[0], *sides), **window)


def _dense_over_pixels(layer: Dense, x: Rows) -> Rows:
    """The layer was trained with the channels last, so its rows are put in the other order."""
    channels, outputs = x.shape[0], len(layer.bias)
    weight = layer.weight.reshape(-1, channels, outputs).swapaxes(0, 1).reshape(-1, outputs)
    return dense(Dense(weight, layer.bias), x.flatten())


def encode_image(encoder: ConvStack | Residual, x: Rows) -> Rows:
    if isinstance(encoder, Residual):
        return _residual(encoder, x)

    def activation(x: Rows) -> Rows:
        return x.op("LeakyRelu", alpha=encoder.leak) if encoder.leak else x.op("Relu")

    for convolution in encoder.convolutions:
        x = activation(_convolve(convolution, x))
    return activation(_dense_over_pixels(encoder.dense, x))


def _residual(encoder: Residual, x: Rows) -> Rows:
    activation = ACTIVATIONS["silu" if encoder.resnet else "relu"]
    for entry, *blocks in encoder.stages:
        x = _pool(_convolve(entry, x), overlapping=encoder.resnet)
        for first, second in zip(blocks[::2], blocks[1::2], strict=True):
            x += _convolve(second, activation(_convolve(first, activation(x))))
    return _dense_over_pixels(encoder.dense, activation(x)).op("Relu")


def encode_entities(encoder: EntityEncoder, others: Rows | None, sets: Sequence[Rows]) -> Rows:
    own = None if encoder.observer is None or others is None else mlp(encoder.observer, others)
    members, present = [], []
    for embedding, entities in zip(encoder.embeddings, sets, strict=True):
        (layer,), (count, features) = embedding.layers, entities.shape
        # What all of a row's entities share goes through its part of the weights only once.
        each = dense(Dense(layer.weight[-features:], layer.bias), entities.reshape(features))
        each = each.reshape(count, *each.shape)
        if own is not None:
            shared = dense(Dense(layer.weight[:-features], 0 * layer.bias), own)
            each += shared.reshape(1, *shared.shape)
        members.append(ACTIVATIONS[embedding.activation](each))
        absent = (entities * entities).reduce("Sum", 1).op("Less", PADDING_BELOW)
        present.append(1 - absent.cast(np.float32))
    return _attend(encoder.attention, join(members), join(present))


def _attend(attention: Attention, members: Rows, present: Rows) -> Rows:
    (count, width), heads = members.shape, attention.heads
    flat = _layer_norm(members.reshape(width))
    query, key, value = (
        part.reshape(count, heads, width // heads)
        for part in dense(attention.mix, flat).split([width] * 3)
    )
    pairs = (heads, count, count)
    logits = query.transpose(1, 0, 2).op("MatMul", key.transpose(1, 2, 0), shape=pairs)
    weights = (logits * attention.scale).where(present.reshape(1, 1, count), -1e9).softmax()
    value = value.transpose(1, 0, 2)
    heard = weights.op("MatMul", value, shape=value.shape).transpose(1, 0, 2).reshape(width)
    mixed = _layer_norm(flat + dense(attention.out, heard)).reshape(count, width)
    share = present / present.reduce("Sum", 0).clip(low=1)
    return (mixed * share).reduce("Sum", 0).flatten()


def hypernetwork(layer: Hypernetwork, x: Rows, goal: Rows) -> Rows:
    code = _layer_norm(mlp(layer.mlp, goal))
    pairs = code.reshape(*code.shape, 1) * x.reshape(1, *x.shape)
    generated = Dense(layer.weights.reshape(-1, len(layer.shared.bias)), 0 * layer.shared.bias)
    return dense(generated, pairs.flatten()) + dense(layer.shared, x)


def remember(memory: Memory, x: Rows, state: Rows) -> tuple[Rows, Rows]:
    """Return the output and the next state."""
    size, gates = len(memory.from_output), dense(memory.from_input, x)
    recurrent = dense(Dense(memory.from_output, 0 * memory.from_input.bias), state.slice(0, size))
    if memory.kind == "lstm":
        admit, forget, candidate, show = (gates + recurrent).split([size] * 4)
        kept = (forget + memory.forget_bias).op("Sigmoid") * state.slice(size, 2 * size)
        cell = kept + admit.op("Sigmoid") * tanh(candidate)
        output = show.op("Sigmoid") * tanh(cell)
        return output, join([output, cell])
    (gates, new), (recurrent, old) = (it.split([2 * size, size]) for it in (gates, recurrent))
    reset, keep = (gates + recurrent).op("Sigmoid").split([size] * 2)
    candidate = tanh(new + reset * old)
    output = candidate + keep * (state - candidate)
    return output, output
