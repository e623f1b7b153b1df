"""A policy as an ONNX model, with its own spaces or as Unity reads one."""
