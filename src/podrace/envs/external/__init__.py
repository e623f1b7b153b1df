"""What is common to simulators that run as separate programs and connect to the trainer.

A simulator's package subclasses three classes:

- `SimulatorProcess` launches one program, finds its port, keeps its log and ends it.
  The subclass adds the command line, the server and the format of the messages.
- `ExternalEnvs` is an `Env` of such processes, and restarts those that fail.
  The subclass turns messages into steps.
- `ExternalFactory` probes the run's first processes and then reuses them.
  The subclass reads the options.
"""
