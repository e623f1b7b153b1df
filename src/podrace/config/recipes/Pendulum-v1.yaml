# Tuned for Pendulum-v1, to reach a mean return of -200 soon.
algorithm:
  name: ppo
  learning_rate: {start: 2e-3, end: 0}
  gamma: 0.95
  gae_lambda: 0.9
  epochs: 12
  minibatch_size: 256
  clip_range: 0.2
  entropy_coef: 0
  kl_limit: 0.1
rollout:
  envs: 16
  length: 64
stop:
  steps: 300_000
