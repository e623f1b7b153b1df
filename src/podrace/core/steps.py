"""The `Env` protocol that every adapter follows: what an env reports, and what it is sent."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from podrace.core.spaces import Array, Arrays, RoleSpec

SOLE_ROLE = "agent"
"""The name of the only role in a single-agent env."""
GROUP_REWARD = "group_reward"
"""The `info` key for the part of a reward, or of a return, that a whole team shares."""
SIMULATOR_CPU_S = "podrace/players_cpu_s"
"""The statistic in which an adapter reports the CPU time of its simulators' own processes."""
ROLLOUT_SHARE = "device/rollout_share"
"""The metric that says how much of a round on the device is spent in the envs and inference."""


class Deciding(NamedTuple):
    """The agents that need an action, one in each row. Its `env` and `slot` identify an agent."""

    env: Array
    slot: Array
    obs: Arrays
    reward: Array
    """All that the agent earned since it was last reported, or since it appeared."""
    team: Array | None = None
    """The index of its team in the env's `teams`. Required if there are several teams."""
    group_reward: Array | None = None
    """The part of `reward` that each of its teammates also received."""
    group: Array | None = None
    """If an env holds many matches, a small number that the agent shares only with teammates."""


class Ended(NamedTuple):
    """The agents whose episodes ended, one in each row. Most fields are as in `Deciding`."""

    env: Array
    slot: Array
    obs: Arrays
    """The final observation, from before any reset."""
    reward: Array
    terminated: Array
    """False if the episode was truncated, so that its final value is bootstrapped."""
    info: Arrays
    """The user's own statistics, with NaN for an episode that did not give one."""
    team: Array | None = None
    group_reward: Array | None = None
    group: Array | None = None


Agents = TypeVar("Agents", Deciding, Ended)


class Report(NamedTuple):
    """What happened to one role's agents in a step.

    Endings come first: if a slot is in both batches, its agent has begun a new episode.
    """

    ended: Ended | None
    deciding: Deciding | None


class Matches(NamedTuple):
    """The games that ended, with a row for each env and a column for each team.

    All the agents of these envs have ended too.
    """

    env: Array
    returns: Array
    """The mean over the team's agents."""
    outcome: Array
    """The result according to the env, from 0 for a loss to 1 for a win. NaN if it gave none."""


class Restart(NamedTuple):
    """An env that failed and was replaced. The step's reports begin its new episodes."""

    env: int
    reason: str = ""
    """The failure to charge to the `RestartBudget`. Empty if it is charged somewhere else."""
    abandons: bool = True
    """Whether its episodes are lost. If only the reset failed, they ended normally in this step."""


class Statistic(NamedTuple):
    """A number that an env sends for the logs."""

    name: str
    value: float
    summary: Literal["mean", "latest", "sum", "histogram"] = "mean"
    """How several values with this name are combined."""


class Step(NamedTuple):
    """The result of one reset or step of a batch of envs."""

    reports: dict[str, Report]
    """By role."""
    env_steps: int
    """How many envs advanced. An env that only reset itself does not count."""
    matches: Matches | None = None
    restarts: tuple[Restart, ...] = ()
    statistics: tuple[Statistic, ...] = ()


Actions = dict[str, Arrays]
"""Each role's env actions, in the order of the rows of its last `deciding`."""

Teams = Mapping[str, Mapping[str, int]]
"""Each team's roles, and how many agents of each role the team can have at once."""


class Sampler(NamedTuple):
    """The distribution from which an env parameter is drawn for each episode."""

    kind: Literal["constant", "uniform", "normal", "ranges"]
    numbers: tuple[float, ...]
    """By `kind`: the value; the bounds; the mean and standard deviation; each range's bounds."""
    seed: int | None = None

    def draw(self, rng: np.random.Generator) -> float:
        if self.kind == "constant":
            return self.numbers[0]
        if self.kind == "normal":
            return float(rng.normal(self.numbers[0], self.numbers[1]))
        ranges = np.reshape(self.numbers, (-1, 2))
        widths = ranges[:, 1] - ranges[:, 0]
        probabilities = widths / widths.sum() if widths.any() else None
        low, high = ranges[rng.choice(len(ranges), p=probabilities)]
        return float(rng.uniform(low, high))


Samplers = Mapping[str, Sampler]
"""By the name of the env parameter."""


class Lesson(NamedTuple):
    """The env parameters that the curriculum currently sets."""

    samplers: Samplers = {}  # noqa: RUF012
    reset_at: int = 0
    """The latest policy version at which every env had to start a new episode."""


@runtime_checkable
class Env(Protocol):
    """A batch of envs, numbered from 0, that step together and reset themselves.

    The caller keeps the arrays of a `Step`, so the env must not write to them again.

    Two members are optional. An env whose agents play in teams has `teams`, which must not change
    after the first reset, and it reports `matches`. An env that takes parameters has
    `configure(samplers)`, which applies to the episodes that begin after the call.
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
    """Return the env's optional `teams`, or no teams."""
    return getattr(env, "teams", {})


def configure(env: Env, samplers: Samplers) -> None:
    """Call the env's optional `configure`, unless there are no parameters to set."""
    if samplers:
        env.configure(samplers)  # type: ignore[attr-defined]


def summarise(statistics: Iterable[Statistic]) -> dict[str, float]:
    """Combine the statistics of each name into one number. A histogram gives its mean."""
    by_name: dict[str, list[Statistic]] = {}
    for statistic in statistics:
        by_name.setdefault(statistic.name, []).append(statistic)
    summaries = {}
    for name, samples in by_name.items():
        latest = samples[-1]
        if latest.summary == "latest":
            summaries[name] = latest.value
        else:
            divisor = 1 if latest.summary == "sum" else len(samples)
            summaries[name] = sum(sample.value for sample in samples) / divisor
    return summaries


def concatenate_arrays(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def concatenate_info(parts: Sequence[tuple[Arrays, int]]) -> Arrays:
    """Join (info, row count) pairs whose keys may differ, and fill the gaps with NaN."""
    keys = sorted({key for info, _ in parts for key in info})
    return {
        key: np.concatenate([info.get(key, np.full(num_rows, np.nan)) for info, num_rows in parts])
        for key in keys
    }


def take(arrays: Arrays, rows: Array | slice) -> Arrays:
    """Return the same rows of every array."""
    return {name: values[rows] for name, values in arrays.items()}


def select(agents: Agents, rows: Array | None) -> Agents:
    """Return some rows of a batch of agents, or all of them if `rows` is None."""
    if rows is None:
        return agents
    columns: list[Any] = []
    for column in agents:
        if isinstance(column, dict):
            columns.append(take(column, rows))
        else:
            columns.append(None if column is None else column[rows])
    return type(agents)(*columns)
