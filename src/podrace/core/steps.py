"""What an env reports at each step, and the protocol that every adapter follows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from podrace.core.lessons import Samplers
from podrace.core.spaces import Array, Arrays, RoleSpec

SOLE_ROLE = "agent"
"""The name of the one role in a single-agent env."""
PLAYERS_CPU = "podrace/players_cpu_s"
"""The statistic in which an adapter tells the CPU time of its simulators' own processes."""


class Deciding(NamedTuple):
    """The agents that need an action, one to a row. An agent is a slot in an env."""

    env: Array
    slot: Array
    obs: Arrays
    reward: Array
    """All that the agent earned since it was last reported, or since it appeared."""
    team: Array | None = None
    """Its place in the env's `teams`. Needed if there are several."""
    group_reward: Array | None = None
    """The part of `reward` that each of its teammates was given too."""
    group: Array | None = None
    """Where an env holds many matches, a small number that only its teammates share."""


class Ended(NamedTuple):
    """The agents whose episodes ended. `obs` is the last one, from before any reset."""

    env: Array
    slot: Array
    obs: Arrays
    reward: Array
    terminated: Array
    """False where the episode was only cut short, so that its value carries on."""
    info: Arrays
    """The user's own statistics, NaN where an episode gave none."""
    team: Array | None = None
    group_reward: Array | None = None
    group: Array | None = None


Agents = TypeVar("Agents", Deciding, Ended)


class Report(NamedTuple):
    """One role's news. Endings come first: a slot in both lists holds a new agent."""

    ended: Ended | None
    deciding: Deciding | None


class Matches(NamedTuple):
    """The envs whose games ended, with a column for each team. All their agents have ended."""

    env: Array
    returns: Array
    """The mean over the team's agents."""
    outcome: Array
    """The env's own verdict, from 0 for a loss to 1 for a win. NaN where it gave none."""


class Restart(NamedTuple):
    """An env failed and was made anew. Its episodes are abandoned, and the reports begin more."""

    env: int
    reason: str = ""
    """Empty if the failure goes to a `RestartBudget` another way. One with a reason is counted."""
    abandons: bool = True
    """False if only the reset failed. Then its episodes ended in this step, as reported."""


class Statistic(NamedTuple):
    """A number that an env sends for the logs."""

    name: str
    value: float
    summary: Literal["mean", "latest", "sum", "histogram"] = "mean"


def summarise(statistics: Iterable[Statistic]) -> dict[str, float]:
    by_name: dict[str, list[Statistic]] = {}
    for statistic in statistics:
        by_name.setdefault(statistic.name, []).append(statistic)
    return {
        name: sent[-1].value
        if sent[-1].summary == "latest"
        else sum(it.value for it in sent) / (1 if sent[-1].summary == "sum" else len(sent))
        for name, sent in by_name.items()
    }


class Step(NamedTuple):
    reports: dict[str, Report]
    env_steps: int
    """How many envs really advanced. One that only reset itself did not."""
    matches: Matches | None = None
    restarts: tuple[Restart, ...] = ()
    statistics: tuple[Statistic, ...] = ()


Actions = dict[str, Arrays]
"""For each role, env actions whose rows follow the last report's `deciding`."""

Teams = Mapping[str, Mapping[str, int]]
"""Each team's roles, and how many agents of each it can have at once."""


@runtime_checkable
class Env(Protocol):
    """Envs that step together and reset themselves, numbered from 0.

    The caller keeps the arrays of a `Step`, so the env must not write to them again. An env whose
    agents play in teams also has `teams`, which is fixed by its first reset, and reports `matches`.
    One that takes parameters has `configure(samplers)`, for the episodes that begin after it.
    """

    @property
    def num_envs(self) -> int: ...

    @property
    def roles(self) -> Mapping[str, RoleSpec]:
        """Every role reported so far. Roles may be added later, but never change."""
        ...

    def reset(self, seeds: Sequence[int]) -> Step:
        """Abandon all episodes and begin new ones, with a seed for each env."""
        ...

    def step(self, actions: Actions) -> Step: ...

    def close(self) -> None: ...


def teams_of(env: Env) -> Teams:
    return getattr(env, "teams", {})


def configure(env: Env, samplers: Samplers) -> None:
    if samplers:
        env.configure(samplers)  # type: ignore[attr-defined]


def concatenate_arrays(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def concatenate_info(parts: Sequence[tuple[Arrays, int]]) -> Arrays:
    """Join (info, row count) pairs whose keys may differ, filling the gaps with NaN."""
    keys = sorted({key for info, _ in parts for key in info})
    return {
        key: np.concatenate([info.get(key, np.full(rows, np.nan)) for info, rows in parts])
        for key in keys
    }


def take(arrays: Arrays, rows: Array | slice) -> Arrays:
    return {name: values[rows] for name, values in arrays.items()}


def select(agents: Agents, rows: Array | None) -> Agents:
    """Return some of the agents, or with no `rows` all of them."""
    if rows is None:
        return agents
    columns: Any = (
        c if c is None else take(c, rows) if isinstance(c, dict) else c[rows] for c in agents
    )
    return type(agents)(*columns)
