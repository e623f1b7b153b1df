"""The neural networks, their action distributions, and the inference that runs them."""
