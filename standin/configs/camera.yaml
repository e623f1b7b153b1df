behaviors:
  Camera:
    trainer_type: ppo
    max_steps: 12000
    time_horizon: 32
    summary_freq: 2000
    hyperparameters:
      batch_size: 64
      buffer_size: 512
      learning_rate: 2.0e-3
      learning_rate_schedule: constant
      beta: 0.001
    network_settings:
      hidden_units: 32
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.5
