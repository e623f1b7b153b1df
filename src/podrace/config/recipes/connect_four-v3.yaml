# Tuned for PettingZoo's Connect Four, to beat random play.
algorithm:
  name: ppo
  learning_rate: {start: 3e-3, end: 0}
  gamma: 0.9
  epochs: 3
  minibatch_size: 512
  entropy_coef: 0.1
network:
  hidden: [128]
  activation: relu
  normalize_observations: false
self_play:
  latest_share: 0.8
  streak: 1
rollout:
  envs: 64
  length: 32
  groups: 2
stop:
  steps: 400_000
