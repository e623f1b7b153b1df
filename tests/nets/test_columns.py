import jax
import numpy as np
import pytest

from podrace.nets.layers import MLP, Initializer


@pytest.mark.parametrize("rows", [5, 200], ids=["by rows", "by columns"])
def test_dense_gradients_are_those_of_backpropagation_written_out(rows):
    rng = np.random.default_rng(0)
    mlp = jax.tree.map(lambda x: x + np.float32(0.1), MLP((3, 7, 4), "tanh", Initializer(rng)))
    x, pull = (rng.normal(size=(rows, width)).astype(np.float32) for width in (3, 4))

    by_weights, by_input = jax.jit(jax.grad(lambda m, x: (m(x) * pull).sum(), (0, 1)))(mlp, x)

    outputs = [x.astype(float)]
    for layer in mlp.layers:
        outputs.append(np.tanh(outputs[-1] @ layer.weight + layer.bias))
    for i in (1, 0):
        pull = pull * (1 - outputs[i + 1] ** 2)
        np.testing.assert_allclose(by_weights.layers[i].weight, outputs[i].T @ pull, atol=1e-4)
        np.testing.assert_allclose(by_weights.layers[i].bias, pull.sum(0), atol=1e-4)
        pull = pull @ mlp.layers[i].weight.T
    np.testing.assert_allclose(by_input, pull, atol=1e-5)
