"""The compiled update that every `OnPolicy` learner runs, and its parts."""
