# Tuned for LunarLander-v3, to reach a mean return of 200 soon.
algorithm:
  name: ppo
  learning_rate: {start: 1e-3, end: 0}
  gamma: 0.999
  gae_lambda: 0.98
  epochs: 12
  minibatch_size: 128
  clip_range: 0.3
  entropy_coef: 0
  kl_limit: 0.1
rollout:
  envs: 8
  length: 64
stop:
  steps: 500_000
