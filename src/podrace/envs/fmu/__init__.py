"""Co-simulation FMUs as envs, through FMPy. This is how a Simulink model gets here."""
