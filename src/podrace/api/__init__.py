"""The public functions, which hand learners to the runtime and results to the run folder."""
