"""Measurements of speed, memory and scores. docs/benchmarks.md has the method and the results."""
