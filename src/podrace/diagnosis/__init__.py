"""Where the time goes: predicted before a run, and measured during it."""
