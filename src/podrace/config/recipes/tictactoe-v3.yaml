# Tuned for PettingZoo's tic-tac-toe, to lose few games to random play.
algorithm:
  name: ppo
  learning_rate: {start: 3e-3, end: 0}
  gamma: 1
  epochs: 4
  minibatch_size: 512
  entropy_coef: 0.3
network:
  hidden: [128, 128]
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
  steps: 300_000
