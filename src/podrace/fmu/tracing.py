"""Records an FMU's variables against time, for `eval --trace`."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from podrace.core.spaces import Array
from podrace.core.traces import MAX_COLUMNS, Column, EpisodeTrace, Kind
from podrace.fmu.description import ModelDescription, Variable
from podrace.fmu.task import TIME, Task

_OWN_COLUMNS = "episode", TIME, "reward"
_CAUSALITY_ORDER = {"output": 0, "input": 1, "local": 2}


class FmuRecorder:
    """The episodes of all the envs that one factory makes in this process."""

    def __init__(self, task: Task, model: ModelDescription) -> None:
        self.variables = _variables_to_trace(task, model)
        """What an env reads from the FMU for each row."""
        self._num_actions = sum(variable.size for variable in task.actions.variables)
        sources = [Column(TIME, "time", "s"), *_source_columns(task, self.variables)]
        # A name may have several sources, as an observed signal has. The first one counts.
        first_index = {column.name: index for index, column in reversed(list(enumerate(sources)))}
        if TIME in model.variables and model.variables[TIME].causality != "independent":
            first_index[f"model.{TIME}"] = [column.name for column in sources].index(TIME, 1)
        self._kept = sorted(first_index.values())
        renamed = (_with_free_name(sources[index]) for index in self._kept[1:])
        self._columns = [sources[0], *renamed, Column("reward", "reward")]
        self._episodes: list[list[Array]] = []

    def begin_episode(self) -> list[Array]:
        """Return a new episode's rows, for `add_row` and `add_action`."""
        self._episodes.append([])
        return self._episodes[-1]

    def add_row(
        self, rows: list[Array], time: float, values: Sequence[float] | None, reward: float
    ) -> None:
        """`values` are the signals, the observation and `variables`. A failed step has none."""
        row = np.full(len(self._columns), math.nan)
        if values is not None:
            row[:-1] = np.array([time, *[math.nan] * self._num_actions, *values])[self._kept]
        row[0], row[-1] = float(f"{time:.14g}"), reward
        rows.append(row)

    def add_action(self, rows: list[Array], inputs: Sequence[float]) -> None:
        rows[-1][1 : 1 + self._num_actions] = inputs

    def traces(self) -> list[EpisodeTrace]:
        played = (rows for rows in self._episodes if len(rows) > 1)
        return [
            EpisodeTrace(number, self._columns, np.array(rows))
            for number, rows in enumerate(played)
        ]


def _variables_to_trace(task: Task, model: ModelDescription) -> tuple[Variable, ...]:
    """Return the variables that the settings name, and as many of the others as there is room for.

    `model` has all the variables, and the task's own description only those that it needs.
    """
    spec = task.simulation
    needed = spec.description.variables
    named = [
        *spec.outputs,
        *(part for part in needed.values() if part.numeric and part.causality != "output"),
    ]
    others = [
        variable
        for variable in model.variables.values()
        if variable.numeric and not variable.clocked and variable.causality != "independent"
    ]
    others.sort(key=lambda variable: _CAUSALITY_ORDER.get(variable.causality, 3))
    chosen = dict.fromkeys(named)
    room, left_out = MAX_COLUMNS, []
    for variable in others:
        if variable not in chosen and variable.size > room and variable.name != TIME:
            left_out.append(variable.name)
        elif variable not in chosen:
            chosen[variable] = None
            room -= variable.size
    if left_out:
        warnings.warn(
            f"The trace leaves out {len(left_out):,} variables, such as {left_out[0]!r}. It "
            f"has room for {MAX_COLUMNS:,} that no setting names. Add those that you need to "
            "metrics.info_keys.",
            stacklevel=2,
        )
    return tuple(chosen)


def _source_columns(task: Task, variables: Sequence[Variable]) -> list[Column]:
    """Return a column for each of the agent's inputs, and for each value that `add_row` gets."""

    def named(names: Sequence[str], kind: Kind) -> list[Column]:
        return [Column(name, kind, task.unit_of(name)) for name in names]

    columns = []
    for variable in task.actions.variables:
        columns += named(variable.element_names(), "action")
    columns += named([signal.name for signal in task.signals], "signal")
    columns += named(task.observation_names, "observation")
    for variable in variables:
        is_output = variable.causality == "output" or variable in task.simulation.outputs
        kind: Kind = "output" if is_output else "other"
        columns += [Column(name, kind, variable.unit) for name in variable.element_names()]
    return columns


def _with_free_name(column: Column) -> Column:
    return column._replace(name=f"model.{column.name}") if column.name in _OWN_COLUMNS else column
