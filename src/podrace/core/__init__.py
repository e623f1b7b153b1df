"""The words every other package speaks: spaces, steps, transitions, spans and errors."""
