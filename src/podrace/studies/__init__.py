"""The work behind `scale` and `tune`, which start many runs and compare them."""
