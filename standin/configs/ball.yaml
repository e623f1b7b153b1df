behaviors:
  3DBall:
    trainer_type: ppo
    max_steps: 60000
    time_horizon: 64
    summary_freq: 4000
    hyperparameters:
      batch_size: 128
      buffer_size: 2048
      learning_rate: 1.0e-3
      beta: 0.001
    network_settings:
      normalize: true
      hidden_units: 64
