# Tuned for Pendulum-v1, to reach a mean return of -200 in few steps.
algorithm:
  name: sac
  learning_rate: 2e-3
  gamma: 0.98
  target_rate: 0.02
  minibatch_size: 128
  temperature: 0.2
  warmup: 400
network:
  hidden: [64, 64]
rollout:
  envs: 4
  length: 10
stop:
  steps: 20_000
