"""Starts and resumes runs, and drives the training loop."""
