format_version: 1
name: null
env:
  id: openspiel:kuhn_poker
  kwargs: {}
  wrappers: []
  max_episode_steps: null
  atari_preprocessing: true
recipe: false
seed: 0
algorithm:
  name: ppo
  max_transitions: null
  learning_rate:
    start: 0.001
    end: 0.0
    shape: linear
    steps: null
  gamma: 0.99
  batch_size: 256
  entropy_coef:
    start: 0.01
    end: 0.0
    shape: linear
    steps: null
  max_grad_norm: 0.5
  adam_epsilon: 1.0e-05
  clip_rewards: null
  reward_scale: 1.0
  magnet_coef: 0.1
  magnet_rate: 0.01
  curiosity: null
  rnd: null
  gail: null
  cloning: null
  critic_learning_rate: null
  gae_lambda: 0.95
  value_coef: 0.5
  normalize_rewards: true
  horizon: null
  epochs: 8
  minibatch_size: 256
  clip_range: 0.2
  kl_limit: 0.1
  per_dimension: false
network:
  hidden: [16]
  critic_hidden: null
  activation: tanh
  shared_critic: false
  normalize_observations: true
  initial_std: 1.0
  squash: false
  encoder: auto
  style: podrace
  hypernetwork: false
  memory: null
  memory_size: 64
  sequence_length: 16
  custom: null
roles: {}
only_listed_roles: false
teams: {}
self_play:
  opponents: auto
  latest_share: 0.5
  snapshot_every: 1024
  swap_every: auto
  pool: 20
  active: 4
  streak: auto
  turn_steps: null
ghosts: null
parameters: {}
rollout:
  envs: 32
  length: 16
  groups: 1
  lag: 0
  weights_timeout_s: null
  first_ready: false
  max_lag: 4
layout:
  workers: 0
  inference: auto
  devices: cpu
  cluster: null
  learners: 1
  ship: []
  start_timeout_s: 300.0
  step_timeout_s: 60.0
faults:
  max_restarts: 10
  window_minutes: 60.0
  non_finite: stop
stop:
  steps: 3072
  mean_return: null
  window: 100
  episodes: null
  minutes: null
  when: []
checkpoint:
  every_steps: null
  every_minutes: 5.0
  keep: 3
  best: auto
  when: []
  keep_when: 10
eval:
  every_steps: null
  episodes: 10
  envs: 5
  stochastic: false
  max_episode_steps: 30000
  against: []
metrics:
  info_keys: [is_success]
  max_episodes_per_round: 8
  tensorboard: true
  report: false
  noise_scale_every: auto
alarms:
  collapse: warn
  suspect_reset: warn
  constant_reward: warn
  constant_actions: warn
  entropy_gone: warn
  kl_spike: warn
  stale_weights: warn
  no_episodes: warn
  odd_worker: warn
