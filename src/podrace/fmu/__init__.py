"""Co-simulation FMUs as envs, through FMPy. A Simulink model is trained this way."""
