"""PettingZoo AEC envs: the rewards that they pay, and the slips that their authors make."""

from collections import Counter

import mpe2  # noqa: F401  It registers its envs.
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from pettingzoo.utils import BaseWrapper, parallel_to_aec

import podrace
from podrace.envs.env_types import as_game
from tests.envs.helpers import all_ended, play
from tests.support import long
from tests.support.envs import box
from tests.support.games import float_vector

PLAYERS = "player_0", "player_1"


class Trade(pettingzoo.AECEnv):
    """A move earns its player 2. The last of 5 moves also earns it 10, and costs the other 10.

    `slips` names the ways in which it breaks PettingZoo's rules.
    """

    metadata = {}
    possible_agents = list(PLAYERS)

    def __init__(self, *slips):
        self.slips = slips

    def observation_space(self, agent):
        return box(1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return float_vector(self.moves)

    def reset(self, seed=None, options=None):
        self.moves = 0
        self.agents = list(PLAYERS)
        self.agent_selection = PLAYERS[0]
        self.rewards = dict.fromkeys(PLAYERS, 0)
        self._cumulative_rewards = dict.fromkeys(PLAYERS, 0)
        self.terminations = dict.fromkeys(PLAYERS, False)
        self.truncations = dict.fromkeys(PLAYERS, False)
        self.infos = dict.fromkeys(PLAYERS, None if "no info" in self.slips else {})

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            if "adds in dead steps" in self.slips:
                self._accumulate_rewards()
            if "keeps the dead" not in self.slips:
                self._was_dead_step(action)
            return
        other = PLAYERS[1 - PLAYERS.index(mover)]
        self.moves += 1
        is_over = self.moves == 5
        self._pay(mover, {mover: 12, other: -10} if is_over else {mover: 2}, is_over)
        if "selection stays" in self.slips and self.moves == 2:
            self.terminations[mover] = True
            return
        self.agent_selection = other
        self.terminations = dict.fromkeys(PLAYERS, is_over)
        if is_over and "no last turns" in self.slips:
            self.agents = []

    def _pay(self, mover, amounts, is_over):
        slips = self.slips
        if "keeps sums" not in slips:
            self._cumulative_rewards[mover] = 0
        if "keeps rewards" not in slips:
            self._clear_rewards()
        for agent, amount in amounts.items():
            if "increments" in slips:
                self.rewards[agent] += amount
            elif "only sums" not in slips:
                self.rewards[agent] = np.float32(amount)
            if "own sums" in slips or "only sums" in slips:
                self._cumulative_rewards[agent] += amount
        if not {"own sums", "never adds", "skips the win" if is_over else ""} & set(slips):
            self._accumulate_rewards()
        if "adds twice" in slips:
            self._accumulate_rewards()
        if "clears late" in slips:
            self._cumulative_rewards[mover] = 0


def payments(steps):
    """Return what each of the two players is paid, turn by turn."""
    paid = [], []
    for step in steps:
        for agents in filter(None, step.reports["player"]):
            for team, reward in zip(agents.team, agents.reward, strict=True):
                paid[team].append(reward)
    return paid


@pytest.mark.parametrize(
    "slips",
    [
        (),
        ("no info",),
        ("skips the win",),
        ("never adds",),
        ("clears late",),
        ("no last turns",),
        ("no last turns", "only sums"),
        ("adds in dead steps",),
        ("only sums",),
        ("keeps sums",),
        ("keeps sums", "only sums"),
        ("keeps sums", "skips the win"),
        ("keeps rewards", "own sums"),
        ("keeps rewards", "never adds"),
        ("keeps rewards", "increments", "never adds"),
    ],
    ids=" and ".join,
)
def test_each_reward_is_paid_once_at_the_next_turn(slips):
    steps = play(lambda: Trade(*slips), 10)
    assert payments(steps) == ([0, 2, 2, 12] * 2 + [0], [0, 2, -8] * 2)
    assert [step.matches.returns.tolist() for step in steps if step.matches] == [[[16, -6]]] * 2
    assert all(agents.terminated.all() for agents in all_ended(steps))


@pytest.mark.parametrize("slip", ["", "only sums", "keeps sums", "never adds"])
def test_a_step_limit_pays_the_player_that_waits(slip):
    steps = play({"id": lambda: Trade(slip), "max_episode_steps": 4}, 4)
    assert steps[4].matches.returns.tolist() == [[4, 4]]


def test_a_wrapper_may_change_the_reward_in_last():
    class Halved(BaseWrapper):
        def last(self, observe=True):
            obs, reward, *rest = super().last(observe)
            return obs, reward / 2, *rest

    assert play(lambda: Halved(Trade()), 5)[5].matches.returns.tolist() == [[8, -3]]


@pytest.mark.parametrize(
    ("slips", "message"),
    [
        (["keeps rewards"], "env.rewards is not cleared.*'player_0'.*: 4, where it earned 2"),
        (["keeps rewards", "increments"], "env.rewards is not cleared"),
        (["keeps rewards", "keeps sums"], "env.rewards is not cleared"),
        (["adds twice"], "'player_0' a reward of 4, but env.rewards has given it 2"),
        (["selection stays"], r"agent_selection was not moved on.*'player_1'.*\['player_0'\]"),
        (["keeps the dead"], r"step\(None\) did not remove it"),
    ],
)
def test_a_slip_with_no_clear_meaning_is_named(slips, message):
    with pytest.raises(podrace.EnvError, match=f"^Bad data.*{message}"):
        play(lambda: Trade(*slips), 10)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("agents", None, "env.agents must list the living agents"),
        ("agent_selection", 0, "agent_selection was not moved on to a living agent: it is 0"),
        ("rewards", [0, 0], r"env.rewards is \[0, 0\], not a dict by agent"),
        ("rewards", dict.fromkeys(PLAYERS), "the reward is None"),
        ("infos", dict.fromkeys(PLAYERS, "text"), "the info is 'text', not a dict"),
        ("terminations", dict.fromkeys(PLAYERS, np.zeros(2)), "terminated is .* not True or False"),
    ],
)
def test_an_attribute_of_the_wrong_type_is_named(name, value, message):
    class Wrong(Trade):
        def step(self, action):
            super().step(action)
            setattr(self, name, value)

    with pytest.raises(podrace.EnvError, match=f"^Bad data.*{message}"):
        play(Wrong, 2)


def random_action(space, obs, rng):
    if isinstance(obs, dict) and "action_mask" in obs:
        return int(rng.choice(np.flatnonzero(obs["action_mask"])))
    return int(rng.integers(space.n))


def returns_of_pettingzoos_loop(env, seed):
    rng = np.random.default_rng(seed)
    returns = Counter()
    env.reset(seed=seed)
    for agent in env.agent_iter():
        obs, reward, terminated, truncated, _ = env.last()
        returns[agent] += float(reward)
        has_ended = terminated or truncated
        env.step(None if has_ended else random_action(env.action_space(agent), obs, rng))
    return returns


def returns_of_game(game, seed):
    rng = np.random.default_rng(seed)
    returns = Counter()
    step = game.reset(seed)
    while not step.done:
        ((agent, obs, _),) = step.deciding
        step = game.step({agent: random_action(game.spaces(agent)[1], obs, rng)})
        returns.update(step.rewards)
    return returns


@pytest.mark.parametrize(
    "env_id",
    [
        long(name) if "/chess-" in name else name
        for name in pettingzoo.aec_registry
        if name.startswith(("classic/", "mpe/"))
    ],
)
def test_pettingzoos_own_envs_pay_what_its_own_loop_sums(env_id):
    kwargs = {"board_size": 5} if "/go-" in env_id else {}
    if env_id.startswith("mpe/"):
        kwargs = {"max_cycles": 4}
    try:
        env, twin = (pettingzoo.make("aec", env_id, **kwargs) for _ in range(2))
    except (pettingzoo.env_registry.exceptions.FailedToImport, ImportError):
        pytest.skip("It needs a package that is not installed.")
    game = as_game(twin)
    for seed in range(2):
        assert returns_of_game(game, seed) == returns_of_pettingzoos_loop(env, seed)


def test_a_parallel_env_that_was_made_turn_based_pays_the_same():
    def make():
        return parallel_to_aec(pettingzoo.make("parallel", "mpe/simple_spread-v4", max_cycles=4))

    returns = returns_of_game(as_game(make()), 0)
    assert returns == returns_of_pettingzoos_loop(make(), 0)
    assert all(returns.values())
