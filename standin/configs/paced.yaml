# No self_play here: both sides learn at once, and Slow takes one step for Fast's 500.
behaviors:
  Fast:
    trainer_type: ppo
    max_steps: 20000
    time_horizon: 32
    summary_freq: 4000
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      learning_rate: 5.0e-3
      learning_rate_schedule: constant
      beta: 0.001
    network_settings:
      hidden_units: 32
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.5
  Slow:
    trainer_type: ppo
    max_steps: 64
    time_horizon: 32
    summary_freq: 16
    hyperparameters:
      batch_size: 8
      buffer_size: 8
      learning_rate: 2.0e-2
      learning_rate_schedule: constant
      beta: 0.001
    network_settings:
      hidden_units: 32
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.5
