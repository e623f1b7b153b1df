# The two sides take turns to learn. A turn counts the side's own decisions.
env: upgrades.py:Upgrades
algorithm: {epochs: 3}
roles:
  player:
    network: {hidden: [1024, 1024]}
    algorithm: {learning_rate: 3e-4, gamma: 0.5, minibatch_size: 1024}
  generator:
    network: {hidden: [128, 128]}
    algorithm: {learning_rate: 2e-3, batch_size: 64, minibatch_size: 32}
self_play:
  turn_steps: {player: 50_000, generator: 700}
rollout: {envs: 64, length: 64}
stop: {steps: 900_000}
