# Tuned for CartPole-v1, to reach a mean return of 475 soon.
algorithm:
  name: ppo
  learning_rate: {start: 2e-3, end: 0}
  gamma: 0.99
  gae_lambda: 0.95
  epochs: 8
  minibatch_size: 256
  clip_range: 0.2
  entropy_coef: 0
  kl_limit: off
network:
  normalize_observations: false
rollout:
  envs: 32
  length: 32
stop:
  steps: 200_000
