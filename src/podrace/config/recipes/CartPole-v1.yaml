algorithm: {name: ppo}
