"""`podrace-learn`: the flags, the results folder and the tags of `mlagents-learn`."""
