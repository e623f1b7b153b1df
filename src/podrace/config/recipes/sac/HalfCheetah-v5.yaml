# Tuned for HalfCheetah-v5, to reach a mean return of 4,000 in few steps and with little arithmetic.
algorithm:
  name: sac
  learning_rate: 1e-3
  gamma: 0.98
  target_rate: 0.01
  minibatch_size: 128
  actor_every: 2
  temperature: 0.2
  warmup: 10_000
network:
  hidden: [128, 128]
rollout:
  envs: 4
  length: 25
  groups: 1
stop:
  steps: 200_000
