"""Exports a trained policy as an ONNX model, by translating its traced JAX computation."""
