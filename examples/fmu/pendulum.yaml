# Swings a pendulum up and holds it. Random play scores about -1,200, and the target is -200.
# Build the FMU first: python examples/fmu/build.py
env:
  id: pendulum.fmu
  kwargs:
    inputs: {torque: [-2, 2]}
    outputs: [cos_angle, sin_angle, speed]
    reward: reward
    control_period: 0.05
    stop_time: 10
    start: {burn_s: 0, sleep_s: 0}  # Seconds that each step spends computing, and waiting.
parameters:
  start_angle: {uniform: [-3.1416, 3.1416]}
  start_speed: {uniform: [-1, 1]}
algorithm:
  learning_rate: {start: 2e-3, end: 0}
  gamma: 0.95
  gae_lambda: 0.9
  epochs: 12
  entropy_coef: 0
rollout: {envs: 16, length: 64}
stop: {steps: 300_000, mean_return: -200}
