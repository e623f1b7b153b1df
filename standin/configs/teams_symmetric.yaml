behaviors:
  SoccerTwos:
    trainer_type: poca
    max_steps: 12000
    time_horizon: 32
    summary_freq: 2000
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
        gamma: 0.8
    self_play:
      save_steps: 1000
      team_change: 4000
      swap_steps: 1000
      window: 5
