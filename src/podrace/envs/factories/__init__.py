"""Factories, which make the envs that `env.id` names. `config.targets` says which one to use."""
