"""Intrinsic rewards and imitation, which any learner can use through `AuxiliaryLearners`."""
