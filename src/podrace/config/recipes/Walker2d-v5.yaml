# Tuned for Hopper-v5 and taken over unchanged for Walker2d-v5.
algorithm:
  name: ppo
  learning_rate: {start: 5e-4, end: 0}
  gamma: 0.99
  gae_lambda: 0.95
  epochs: 10
  minibatch_size: 128
  clip_range: 0.2
  entropy_coef: 0
  kl_limit: 0.1
rollout:
  envs: 16
  length: 128
stop:
  steps: 1_000_000
