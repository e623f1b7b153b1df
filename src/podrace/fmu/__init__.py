"""FMUs as envs, through FMPy. A Simulink or Modelica model is trained this way."""
