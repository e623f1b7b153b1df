"""A test model for examples/fmu/build.py, and helpers to alter and to run a built FMU."""

import zipfile
from enum import IntEnum
from pathlib import Path

from examples.fmu.build import Model, Variable
from podrace.fmu.run_mode import RunMode

Quirk = IntEnum(
    "Quirk",
    "NONE GLOBAL STALE STALE_GLOBAL RESET_CRASHES RESET_HANGS PROCESS_WIDE FILES NOISY "
    "EULER_TANK DIVIDING_TANK DISCRETE WRITES",
    start=0,
)
Failure = IntEnum("Failure", "WARNING DISCARD ERROR FATAL STOP NOT_A_NUMBER CRASH")

IN_PROCESS = RunMode("reset", own_process=False, warnings=[])
"""What the checks at start-up choose for a model without a quirk."""

INTEGRATOR = Model(
    Path(__file__).with_name("integrator.c"),
    solver_step=0.1,
    stop_time=2.0,
    variables=[
        Variable("u", "input", 0, bounds=(-100, 100)),
        Variable("gear", "input", 1, "Integer", bounds=(1, 5)),
        Variable("brake", "input", 0, "Boolean"),
        Variable("pair", "input", 0, size=2),
        Variable("x", "output"),
        Variable("gear_seen", "output", type="Integer"),
        Variable("echo", "output", size=2),
        Variable("done", "output", type="Boolean"),
        Variable("pid", "local", type="Integer"),
        Variable("episodes", "local"),
        Variable("gain", "parameter", 1),
        Variable("x0", "parameter", 0),
        Variable("quirk", "parameter", 0, "Integer"),
        Variable("fail_at", "parameter", 0),
        Variable("fail_with", "parameter", 0, "Integer"),
    ],
)


def altered(source, path, *replacements, extra=()):
    """Copy an FMU, with text replaced in its description and its members' names."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            data = old.read(name)
            for before, after in replacements:
                if name.endswith(".xml"):
                    data = data.replace(before.encode(), after.encode())
                name = name.replace(before, after)
            new.writestr(name, data)
        for name, data in extra:
            new.writestr(name, data)
    return Path(path)


def integrate(env, inputs):
    """Play one episode, and return the first observed value at the reset and after each input."""
    return [env.reset()[0][0], *(env.step([u])[0][0] for u in inputs)]
