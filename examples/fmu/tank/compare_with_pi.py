"""Compares the tracking error in a trace with that of a tuned PI controller.

python examples/fmu/tank/compare_with_pi.py trace.csv

The PI controller drives the same FMU, through FMPy alone. It gets each traced episode's first
level, set points and demand. Its gains are tuned on those very episodes, which favours it.
"""

import argparse
import csv
import itertools
import tempfile
from pathlib import Path

import fmpy
import numpy as np
from scipy.optimize import minimize

SOLVER_STEP = 0.1
MAX_VOLTAGE = 10.0
Episode = dict[str, np.ndarray]


def read_episodes(path: Path) -> list[Episode]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        groups = itertools.groupby(csv.DictReader(file), key=lambda row: row["episode"])
        episodes = [list(rows) for _, rows in groups]
    names = "time", "level", "set_point", "demand"
    return [
        {name: np.array([float(row[name]) for row in rows]) for name in names} for rows in episodes
    ]


def tracking_error(episode: Episode, levels: np.ndarray) -> float:
    """Return the mean absolute error after each step, in metres."""
    return float(np.abs(episode["set_point"] - levels)[1:].mean())


class Tank:
    """The FMU, under a PI controller that stops integrating while the pump is at a limit."""

    def __init__(self, folder: str) -> None:
        description = fmpy.read_model_description(folder)
        self._references = {item.name: item.valueReference for item in description.modelVariables}
        self._fmu = fmpy.instantiate_fmu(folder, description, "CoSimulation")

    def levels(self, episode: Episode, proportional: float, integral: float) -> np.ndarray:
        fmu, times = self._fmu, episode["time"]
        period = times[1] - times[0]
        fmu.setupExperiment(startTime=times[0])
        self._set(start_level=episode["level"][0])
        fmu.enterInitializationMode()
        fmu.exitInitializationMode()
        levels = [episode["level"][0]]
        offset = 2 * np.sqrt(levels[0]) / 5  # It starts at the voltage that holds this level.
        for step, time in enumerate(times[:-1]):
            error = episode["set_point"][step] - levels[-1]
            wanted = proportional * error + offset
            voltage = min(max(wanted, 0.0), MAX_VOLTAGE)
            if voltage == wanted:
                offset += integral * error * period
            self._set(voltage=voltage, demand=episode["demand"][step])
            for substep in range(round(period / SOLVER_STEP)):
                fmu.doStep(time + substep * SOLVER_STEP, SOLVER_STEP)
            levels += fmu.getReal([self._references["level"]])
        fmu.terminate()
        fmu.reset()
        return np.array(levels)

    def _set(self, **values: float) -> None:
        self._fmu.setReal([self._references[name] for name in values], list(values.values()))


def compare(trace: Path, fmu: Path) -> None:
    episodes = read_episodes(trace)
    agent = np.mean([tracking_error(episode, episode["level"]) for episode in episodes])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        tank = Tank(fmpy.extract(fmu, folder))

        def pi_error(log_gains: np.ndarray) -> float:
            gains = np.exp(log_gains)
            return np.mean([tracking_error(item, tank.levels(item, *gains)) for item in episodes])

        options = {"initial_simplex": np.log([[2, 0.3], [4, 0.3], [4, 1]]), "maxfev": 40}
        best = minimize(pi_error, np.zeros(2), method="Nelder-Mead", options=options)
    proportional, integral = np.exp(best.x)
    print(f"Mean absolute error in {len(episodes)} episodes:")
    print(f"  agent  {agent:.4f} m")
    print(
        f"  PI     {best.fun:.4f} m, with gains {proportional:.3g} V/m and {integral:.3g} V/(m s)"
    )
    print(f"The agent {'beats' if agent < best.fun else 'does not beat'} the PI controller.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compare a trace with a tuned PI controller.")
    parser.add_argument("trace", type=Path)
    parser.add_argument("--fmu", type=Path, default=Path(__file__).with_name("WaterTank.fmu"))
    arguments = parser.parse_args()
    compare(arguments.trace, arguments.fmu)
