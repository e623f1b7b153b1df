# Not tuned: the recipe for OpenSpiel's Kuhn poker, with a wider network and more steps.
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
  steps: 5_000_000
eval:
  stochastic: true
