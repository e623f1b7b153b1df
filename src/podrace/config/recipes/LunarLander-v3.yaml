# Tuned for LunarLander-v3, to reach a mean return of 200 soon.
algorithm:
  name: ppo
  learning_rate: {start: 1.5e-3, end: 0}
  gamma: 0.999
  gae_lambda: 0.98
  epochs: 8
  minibatch_size: 256
  clip_range: 0.2
  entropy_coef: 0.01
  kl_limit: off
network:
  activation: relu
  normalize_observations: false
rollout:
  envs: 16
  length: 64
stop:
  steps: 500_000
