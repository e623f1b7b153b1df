# Not tuned: a first choice for Breakout-MinAtar.
algorithm:
  name: ppo
  learning_rate: {start: 2e-3, end: 0}
  epochs: 2
  minibatch_size: 512
  entropy_coef: 0.01
network:
  hidden: []
  shared_critic: true
rollout:
  envs: 64
  length: 64
stop:
  steps: 1_000_000
