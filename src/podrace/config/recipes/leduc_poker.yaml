# Tuned for OpenSpiel's Leduc poker, for a low exploitability when it is played stochastically.
algorithm:
  name: ppo
  learning_rate: {start: 1e-3, end: 0}
  gamma: 1
  gae_lambda: 1
  epochs: 2
  minibatch_size: 1024
  entropy_coef: {start: 0.1, end: 0.02}
  magnet_coef: 0.2
  magnet_rate: 0.02
network:
  hidden: [128, 128]
  activation: relu
  normalize_observations: false
self_play:
  opponents: latest
rollout:
  envs: 128
  length: 32
  groups: 2
stop:
  steps: 8_000_000
eval:
  stochastic: true
