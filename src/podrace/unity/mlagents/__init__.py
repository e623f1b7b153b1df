"""`podrace-learn`: the trainer files, flags and results folder of `mlagents-learn`."""
