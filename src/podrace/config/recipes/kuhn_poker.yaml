# Tuned for OpenSpiel's Kuhn poker, for a low exploitability when it is played stochastically.
algorithm:
  name: ppo
  learning_rate: {start: 2e-3, end: 0}
  gamma: 1
  gae_lambda: 1
  epochs: 4
  minibatch_size: 1024
  entropy_coef: {start: 0.15, end: 0.02}
  magnet_coef: 0.5
  magnet_rate: 0.03
network:
  normalize_observations: false
self_play:
  opponents: latest
rollout:
  envs: 128
  length: 32
  groups: 2
stop:
  steps: 800_000
eval:
  stochastic: true
