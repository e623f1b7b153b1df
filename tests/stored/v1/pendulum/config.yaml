format_version: 1
name: null
env:
  id: Pendulum-v1
  kwargs: {}
  wrappers: []
  max_episode_steps: 16
  atari_preprocessing: true
recipe: false
seed: 0
algorithm:
  name: sac
  max_transitions: null
  curiosity: null
  rnd: null
  gail: null
  cloning: null
  learning_rate: 0.001
  critic_learning_rate: null
  temperature_learning_rate: null
  gamma: 0.99
  clip_rewards: null
  reward_scale: 1.0
  minibatch_size: 32
  updates_per_transition: 1.0
  signal_updates_per_transition: null
  actor_every: 1
  target_rate: 0.005
  warmup: 64
  replay_size: 1000000
  save_replay: true
  temperature: 0.2
  continuous_entropy: -1.0
  discrete_entropy: 0.2
network:
  hidden: [16]
  critic_hidden: null
  activation: relu
  shared_critic: false
  normalize_observations: true
  initial_std: 1.0
  squash: true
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
  snapshot_every: auto
  swap_every: auto
  pool: 20
  active: 4
  streak: auto
  turn_steps: null
ghosts: null
parameters: {}
rollout:
  envs: 4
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
  steps: 256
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
