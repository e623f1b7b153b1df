# Tuned for Acrobot-v1, to reach a mean return of -100 soon.
algorithm:
  name: ppo
  learning_rate: {start: 3e-3, end: 0}
  gamma: 0.995
  gae_lambda: 0.9
  epochs: 8
  minibatch_size: 256
  clip_range: 0.2
  entropy_coef: 0.003
  kl_limit: 0.03
network:
  normalize_observations: false
rollout:
  envs: 8
  length: 32
stop:
  steps: 200_000
