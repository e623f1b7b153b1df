"""Makes users' envs, adapts them to the `Env` protocol, and checks and restarts them."""
