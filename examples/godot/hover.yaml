# 16 drones fly to their goals and hover there. The first episodes score about 9, out of 40.
env:
  id: godot:.
  kwargs: {speedup: 8}
algorithm:
  learning_rate: 2e-3
  gamma: 0.9
  gae_lambda: 0.9
  epochs: 8
  minibatch_size: 128
  entropy_coef: 0
rollout: {length: 32}
stop: {steps: 20_000, mean_return: 30}
