# Not tuned here: the Atari settings of Schulman et al. 2017 (arXiv:1707.06347), with 4 epochs.
algorithm:
  name: ppo
  learning_rate: {start: 2.5e-4, end: 0}
  epochs: 4
  minibatch_size: 256
  clip_range: 0.1
  entropy_coef: 0.01
  kl_limit: null
  clip_rewards: 1
network:
  hidden: []
  shared_critic: true
rollout:
  envs: 8
  length: 128
stop:
  steps: 10_000_000
