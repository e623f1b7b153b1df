"""The CPU's column layout for the gradients of dense layers."""

import jax
import numpy as np
import pytest

from podrace.nets.layers import MLP, Initializer


@pytest.mark.parametrize("rows", [5, 200], ids=["by rows", "by columns"])
def test_dense_gradients_are_those_of_backpropagation_written_out(rows):
    rng = np.random.default_rng(0)
    mlp = jax.tree.map(lambda x: x + np.float32(0.1), MLP((3, 7, 4), "tanh", Initializer(rng)))
    x, cotangent = (rng.normal(size=(rows, width)).astype(np.float32) for width in (3, 4))

    def loss(mlp, x):
        return (mlp(x) * cotangent).sum()

    by_weights, by_input = jax.jit(jax.grad(loss, (0, 1)))(mlp, x)

    outputs = [x.astype(float)]
    for layer in mlp.layers:
        outputs.append(np.tanh(outputs[-1] @ layer.weight + layer.bias))
    for i in (1, 0):
        cotangent = cotangent * (1 - outputs[i + 1] ** 2)
        np.testing.assert_allclose(by_weights.layers[i].weight, outputs[i].T @ cotangent, atol=1e-4)
        np.testing.assert_allclose(by_weights.layers[i].bias, cotangent.sum(0), atol=1e-4)
        cotangent = cotangent @ mlp.layers[i].weight.T
    np.testing.assert_allclose(by_input, cotangent, atol=1e-5)
