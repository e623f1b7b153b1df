"""Envs whose agents act together, in dicts or in tuples, and how they are told from one agent."""

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces

import podrace
from podrace.core.spaces import MASK
from podrace.core.steps import SOLE_ROLE
from podrace.envs.env_types import as_game
from tests.envs.helpers import all_deciding, all_ended, open_env, play, random_steps
from tests.support.envs import box
from tests.support.games import ALL, Crowd, Foragers, float_vector

BOTS = "bot_0", "bot_1"


class Bots:
    """Each earns 1 in a step. bot_0 ends in step 2 and bot_1 in step 3, but both stay listed."""

    observation_space, action_space = box(1), spaces.Discrete(2)
    possible_agents = BOTS

    def __init__(self, extra_flags=(), change=lambda result: result):
        self.extra_flags = dict(extra_flags)
        self.change = change

    def reset(self, seed=None, options=None):
        self.agents = list(BOTS)
        self.tick = 0
        return dict.fromkeys(BOTS, float_vector(0)), None

    def step(self, actions):
        self.tick += 1
        ended = {bot: self.tick >= 2 + BOTS.index(bot) for bot in actions}
        obs = dict.fromkeys(actions, float_vector(self.tick))
        return self.change([obs, dict.fromkeys(actions, 1), ended | self.extra_flags, {}, {}])


class ParallelBots(Bots, pettingzoo.ParallelEnv):
    pass


def replace_part(index, value):
    return lambda result: [*result[:index], value, *result[index + 1 :]]


def match_returns(steps):
    return {
        number: step.matches.returns.item() for number, step in enumerate(steps) if step.matches
    }


@pytest.mark.parametrize("extra_flags", [{}, {ALL: False}])
@pytest.mark.parametrize("make", [Bots, ParallelBots])
def test_a_game_is_reset_when_all_have_ended_though_they_stay_listed(make, extra_flags):
    assert match_returns(play(lambda: make(extra_flags), 9)) == {3: 2.5, 6: 2.5, 9: 2.5}


def test_a_game_waits_for_a_listed_agent_that_has_not_played():
    class Latecomer(ParallelBots):
        def reset(self, seed=None, options=None):
            super().reset()
            return {"bot_0": float_vector(0)}, {}

        def step(self, actions):
            obs, *rest = super().step(actions)
            return {"bot_1": float_vector(0)} if self.tick == 4 else obs, *rest

    assert match_returns(play(Latecomer, 5)) == {5: 1.5}


def test_a_game_that_goes_on_for_ever_with_no_agent_is_stopped():
    class Emptied(Bots):
        def step(self, actions):
            self.agents = []
            return super().step(actions)

    with pytest.raises(podrace.EnvError, match=r"no agent has been alive.*terminations\['__all__'"):
        play(lambda: Emptied({ALL: False}), 10_010)


@pytest.mark.parametrize("infos", [None, [], dict.fromkeys(BOTS)])
def test_infos_may_be_left_out(infos):
    assert match_returns(play(lambda: ParallelBots(change=replace_part(4, infos)), 3)) == {3: 2.5}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda result: None, "five values"),
        (lambda result: result[:4], "five values"),
        (replace_part(0, np.zeros((2, 1))), "observations as a dict by agent, not as one ndarray"),
        (replace_part(1, 1.0), "rewards as a dict by agent, not as one float"),
        (replace_part(1, None), "rewards as a dict by agent, not as None"),
        (replace_part(1, {0: 1, 1: 1}), r"rewards for \[0, 1\], but the agents are \['bot_0'"),
        (replace_part(2, False), "terminations as a dict by agent, not as one bool"),
        (replace_part(3, {"bot_1": np.zeros(2)}), "'bot_1', truncated is .* not True or False"),
        (replace_part(4, [{}, {}]), "infos as a dict by agent, not as one list"),
        (replace_part(4, {"bot_0": 7}), "'bot_0', the info is 7, not a dict"),
    ],
)
def test_a_slip_in_what_step_returns_is_named(change, message):
    with pytest.raises(podrace.EnvError, match=f"^Bad data.*{message}"):
        play(lambda: ParallelBots(change=change), 1)


@pytest.mark.parametrize(
    ("agents", "message"), [([], r"but env.agents is \[\]"), (None, "env.agents must list")]
)
def test_a_reset_that_does_not_fill_agents_is_named(agents, message):
    class Unfilled(ParallelBots):
        def reset(self, seed=None, options=None):
            result = super().reset()
            self.agents = agents
            return result

    with pytest.raises(podrace.EnvError, match=f"^Bad data.*{message}"):
        play(Unfilled)


def test_the_advice_on_seeding_names_only_what_the_env_has():
    assert "only if seed is not None" in as_game(ParallelBots()).seeding_advice
    assert "np_random" not in as_game(ParallelBots()).seeding_advice
    assert "super().reset(seed=seed)" in as_game(Foragers()).seeding_advice


def test_check_tells_a_new_generator_in_each_reset_from_an_ignored_seed():
    class Reseeded(ParallelBots):
        def reset(self, seed=None, options=None):
            super().reset()
            return dict.fromkeys(BOTS, float_vector(np.random.default_rng(seed).random())), {}

    class Unseeded(Reseeded):
        def reset(self, seed=None, options=None):
            return super().reset()

    (reseeded,), (unseeded,) = (
        podrace.check(make, steps=20, layout={"workers": 0}).problems
        for make in (Reseeded, Unseeded)
    )
    assert "new generator in reset(seed=None). Reseed only if seed is not None" in reseeded
    assert "ignores its seed" in unseeded
    assert "np_random" not in reseeded + unseeded


def test_a_step_limit_stays_when_a_wrapper_makes_the_tuple_style_one_agent():
    def summed(env):
        return gymnasium.wrappers.TransformReward(env, sum)

    steps = play({"id": Foragers, "max_episode_steps": 2, "wrappers": [summed]}, 2)
    assert steps[2].reports[SOLE_ROLE].ended.terminated.tolist() == [False]


class Plain:
    """It has no base class, and declares no agents."""

    def __init__(self, observation_space, action_space, reward):
        self.observation_space = observation_space
        self.action_space = action_space
        self.reward = reward

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), self.reward, True, False, {}


def test_an_env_with_no_base_class_is_a_game_only_if_it_returns_values_by_agent():
    choice = spaces.Discrete(2)
    views, choices = spaces.Dict(a=box(1), b=box(1)), spaces.Dict(a=choice, b=choice)
    pair = spaces.Tuple([choice, choice])
    assert as_game(Plain(box(1), choice, 1.0)) is None
    assert as_game(Plain(views, choice, 1.0)) is None
    assert as_game(Plain(views, choices, 1.0)) is None
    assert as_game(Plain(pair, pair, 1.0)) is None
    assert as_game(Plain(views, choices, {"a": 1.0, "b": 1.0})).spaces("a") == (box(1), choice)
    assert as_game(Plain(pair, pair, [1.0, 1.0])).possible_agents() == ["agent_0", "agent_1"]
    assert as_game(Crowd()) is not None


@pytest.mark.parametrize("combine", [list, tuple, np.array])
def test_in_the_tuple_style_each_position_is_an_agent_with_its_own_reward(combine):
    games = []
    env = open_env(lambda: Foragers(combine=combine), instances=games)
    steps = list(random_steps(env, 3))

    assert env.teams == {"all": {"agent": 2}}
    reports = [*all_deciding(steps[1:3]), *all_ended(steps)]
    actions = games[0].env.previous_actions
    assert [tuple(agents.reward) for agents in reports] == actions
    assert any(first != second for first, second in actions)
    assert [agents.obs[""].tolist() for agents in reports] == [[[0, t], [1, t]] for t in (1, 2, 3)]
    assert reports[-1].terminated.all()


def test_positions_may_differ_in_their_spaces_and_end_at_different_times():
    games = []
    env = open_env(lambda: Foragers(lifespans=(1, 4, 2), choices=(9, 3, 9)), instances=games)
    steps = list(random_steps(env, 4))

    assert env.teams == {"all": {"kind0": 2, "kind1": 1}}
    assert [agents.obs[""].tolist() for agents in all_ended(steps)] == [
        [[0, 1]],
        [[2, 2]],
        [[1, 4]],
    ]
    assert len({actions[0] for actions in games[0].env.previous_actions}) == 1
    assert list(match_returns(steps)) == [4]


def test_tuples_with_one_reward_are_a_single_agent():
    def make():
        env = Foragers(combine=sum)
        env.n_agents = 2
        return env

    env = open_env(make)
    list(random_steps(env, 3))
    assert [leaf.name for leaf in env.roles[SOLE_ROLE].action] == ["[0]", "[1]"]


def test_each_position_gets_its_own_mask_though_the_trial_step_is_refused():
    masks = np.eye(4, dtype=bool)[[0, 1]]

    class Masked(Foragers):
        n_agents = 2

        def reset(self, seed=None, options=None):
            return super().reset(seed)[0], {MASK: masks}

        def step(self, actions):
            assert actions == (0, 1)
            return *super().step(actions)[:4], {MASK: masks}

    steps = play(Masked, 3)
    assert all((agents.obs[MASK] == masks).all() for agents in all_deciding(steps))
    assert match_returns(steps) == {3: 1.5}


def test_a_list_of_rewards_of_the_wrong_length_is_named():
    with pytest.raises(podrace.EnvError, match="each of the 2 agents needs its own reward, not 1"):
        play(lambda: Foragers(combine=lambda rewards: rewards[:1]), 1)


def test_a_registered_env_in_the_tuple_style_takes_a_step_limit_and_passes_check(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Foragers-v0", Foragers)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    (ended,) = all_ended(play({"id": spec.id, "max_episode_steps": 2}, 2))
    assert ended.terminated.tolist() == [False, False]
    report = podrace.check(lambda: gymnasium.make(spec.id), steps=20, layout={"workers": 0})
    assert (report.problems, report.teams) == ([], {"all": {"agent": 2}})
