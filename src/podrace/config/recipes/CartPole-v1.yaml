# Tuned for CartPole-v1, to reach a mean return of 475 soon.
algorithm:
  name: ppo
  learning_rate: {start: 1e-3, end: 0}
  gamma: 0.98
  gae_lambda: 0.98
  epochs: 4
  minibatch_size: 128
  clip_range: 0.3
  entropy_coef: 0.01
  kl_limit: 0.03
rollout:
  envs: 32
  length: 32
stop:
  steps: 200_000
