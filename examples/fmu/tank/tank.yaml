# Makes a tank's level follow a set point, against a demand that the agent cannot measure.
# Export the FMU first: omc export.mos
env:
  id: WaterTank.fmu
  kwargs:
    inputs: {voltage: [0, 10]}
    signals:
      set_point: {steps: {every: 50, value: {uniform: [6, 14]}}}
      demand: {steps: {every: 35, value: {uniform: [0, 10]}}}
    outputs:  # The first gives a close view of a small error.
      - clip(set_point - level, -1, 1)
      - set_point - level
      - level
      - voltage
    reward: -abs(set_point - level)
    terminated: level < 0.5
    control_period: 1
    solver_step: 0.1
    stop_time: 200
parameters:
  start_level: {uniform: [6, 14]}
network: {frame_stack: 2}  # From two levels and the voltage, the agent can tell the demand.
algorithm:
  name: fast_sac
  gamma: 0.8
  n_step: 1
  held_noise_steps: 1
  warmup: 2000
  learning_rate: {start: 2e-3, end: 0}
stop: {steps: 40_000}
