"""Multi-agent envs: their agents, roles, teams and rewards."""

import pickle
import types

import numpy as np
import pyspiel
import pytest

import podrace
from podrace.core.spaces import MASK
from tests.envs.helpers import all_deciding, all_ended, open_env, play, random_steps
from tests.support.games import Crowd, Duel, Lives, game_with, parallel_lives


@pytest.mark.parametrize("make", [Lives, parallel_lives])
def test_agents_die_join_and_time_out(make):
    games = []
    env = open_env(make, instances=games)
    steps = list(random_steps(env, 10))
    user_env = games[0].env

    ended = [
        (number, *obs.tolist(), reward, bool(terminated))
        for number, step in enumerate(steps)
        for agents in all_ended([step])
        for obs, reward, terminated in zip(
            agents.obs[""], agents.reward, agents.terminated, strict=True
        )
    ]
    assert ended == [(3, 0, 3, -1, True), (10, 2, 10, 0.5, False), (10, 1, 10, 0.5, False)]
    assert (
        user_env.asked == [["unit_0", "unit_2"]] * 3 + [["unit_2"]] * 2 + [["unit_1", "unit_2"]] * 5
    )
    assert user_env.resets == 2
    assert env.teams == {"all": {"unit": 3}}
    assert [step.matches and step.matches.returns.tolist() for step in steps] == [None] * 10 + [
        [[(0 + 5 + 2.5) / 3]]
    ]
    assert max(agents.slot.max() for agents in all_deciding(steps)) == 1


def test_in_tic_tac_toe_the_reward_goes_to_whoever_has_the_line():
    env = open_env("pettingzoo:tictactoe", num_envs=2)
    steps = list(random_steps(env, 300))

    lines = np.arange(9).reshape(3, 3)
    lines = [*lines, *lines.T, lines.diagonal(), np.fliplr(lines).diagonal()]
    winners = set()
    for agents in all_ended(steps):
        for board, reward, team in zip(
            agents.obs["['observation']"].reshape(-1, 9, 2), agents.reward, agents.team, strict=True
        ):
            own, other = (any(board[line, side].all() for line in lines) for side in (0, 1))
            assert reward == own - other
            winners.update([team] * own)
    assert winners == {0, 1}
    assert env.teams == {"player_1": {"player": 1}, "player_2": {"player": 1}}
    for agents in all_deciding(steps):
        marks = agents.obs["['observation']"].reshape(2, 9, 2).sum(axis=2)
        assert agents.team.tolist() == (marks.sum(axis=1) % 2).tolist()
        assert (agents.obs[MASK] == (marks == 0)).all()
        assert not agents.reward.any()


def test_the_parallel_and_turn_based_forms_of_an_env_give_the_same_returns():
    def returns(target):
        env = open_env(target)
        step = env.reset([3])
        earned = dict.fromkeys(("adversary", "agent"), 0.0)
        while step.matches is None:
            deciding = {role: deciding for role, (_, deciding) in step.reports.items() if deciding}
            step = env.step({role: {"": agents.slot + 1} for role, agents in deciding.items()})
            for role, report in step.reports.items():
                earned[role] += sum(agents.reward.sum() for agents in report if agents)
        assert env.teams == {"adversary": {"adversary": 1}, "agent": {"agent": 2}}
        assert step.matches.returns[0] == pytest.approx([earned["adversary"], earned["agent"] / 2])
        return earned

    parallel = returns("pettingzoo:mpe/simple_adversary_v3")
    assert parallel == pytest.approx(returns("mpe2.simple_adversary_v3:env"))
    assert parallel["adversary"] < 0


def test_kuhn_poker_deals_fairly_and_pays_what_openspiel_expects():
    from open_spiel.python import policy
    from open_spiel.python.algorithms.expected_game_score import policy_value

    env = open_env("openspiel:kuhn_poker", num_envs=64)
    steps = list(random_steps(env, 150))

    game = pyspiel.load_game("kuhn_poker")
    expected = policy_value(game.new_initial_state(), [policy.UniformRandomPolicy(game)] * 2)
    returns = np.concatenate([step.matches.returns for step in steps if step.matches])
    assert returns.mean(axis=0) == pytest.approx(expected, abs=0.05)
    assert not returns.sum(axis=1).any()
    deciding = all_deciding(steps)
    assert len({tuple(obs) for agents in deciding for obs in agents.obs[""]}) == 12
    assert all((agents.obs[""][:, 1] == agents.team).all() for agents in deciding)
    assert list(env.roles) == ["player"]


@pytest.mark.parametrize(
    ("target", "teams", "at_once"),
    [
        ("openspiel:goofspiel(num_cards=4)", 2, 2),
        ({"id": "openspiel:kuhn_poker", "kwargs": {"players": 3}}, 3, 1),
        ("openspiel:tiny_hanabi", 1, 1),
        (lambda: pyspiel.load_game("catch"), 1, 1),
    ],
)
def test_other_kinds_of_openspiel_game(target, teams, at_once):
    env = open_env(target)
    steps = list(random_steps(env, 30))
    assert len(env.teams) == teams
    assert {len(agents.env) for agents in all_deciding(steps)} == {at_once}
    assert any(step.matches.returns.any() for step in steps if step.matches)


def test_a_step_limit_truncates_everyone_and_pays_their_pending_rewards():
    target = {"id": "mpe2.simple_spread_v4:env", "max_episode_steps": 4}
    steps = play(target, 4)
    ended = steps[4].reports["agent"].ended
    assert ended.terminated.tolist() == [False] * 3
    assert (ended.reward < 0).sum() == 2  # The first agent got its reward at its second turn.
    assert steps[4].matches is not None


def teams_after_reset(target, count=0, **settings):
    env = open_env(target, **settings)
    list(random_steps(env, count))
    return env.teams


def test_the_config_can_map_agents_to_roles_and_teams():
    roles = {"left": {"agents": ["a?"]}, "right": {"agents": "b*"}}
    names = game_with("Duel", names=["ax", "by"])
    assert teams_after_reset(names, roles=roles) == {"left": {"left": 1}, "right": {"right": 1}}
    together = teams_after_reset(names, roles=roles, teams={"us": ["left", "by"]})
    assert together == {"us": {"left": 1, "right": 1}}
    shared = teams_after_reset(names, roles={"both": {"agents": "*"}}, teams={"x": "ax", "y": "by"})
    assert shared == {"x": {"both": 1}, "y": {"both": 1}}


def test_an_outcome_is_passed_on_and_the_other_team_gets_a_draw():
    steps = play(game_with("Duel", outcome="win"), 10)
    assert next(step.matches for step in steps if step.matches).outcome.tolist() == [[0.5, 1]]


@pytest.mark.parametrize(
    ("kwargs", "settings", "message"),
    [
        ({}, {"roles": {"x": {"agents": "player_0"}}}, "Agent 'player_1' has no role"),
        ({}, {"roles": {"x": {"agents": "*"}, "y": {"agents": "*1"}}}, "'player_1' is in more"),
        ({}, {"teams": {"x": "player_0"}}, "Agent 'player_1' has no team"),
        ({}, {"teams": {"x": "*", "y": "nobody"}}, "No agent is in teams.y"),
        ({"sizes": (3, 4)}, {}, r"'player_0' and 'player_1' .* Box\(4\), not Box\(3\)"),
        ({"legal": 0}, {}, "agent 'player_0', the action mask allows no action"),
        ({"outcome": "victory"}, {}, "agent 'player_1', info..outcome.. is 'victory'"),
    ],
)
def test_an_agent_with_a_bad_role_team_or_data_is_named_in_the_error(kwargs, settings, message):
    with pytest.raises(podrace.PodraceError, match=message):
        play(game_with("Duel", **kwargs), 10, **settings)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("openspiel:kuhn_pokr", "Did you mean 'kuhn_poker'"),
        ("openspiel:kuhn_poker(player=3)", "cannot load.*player"),
        ("pettingzoo:tictactoo", "Did you mean 'tictactoe'"),
    ],
)
def test_an_unknown_game_gets_a_suggestion(target, message):
    with pytest.raises(podrace.InputError, match=message):
        play(target, 0)


@pytest.mark.parametrize("count", [500, pytest.param(5000, marks=pytest.mark.long)])
def test_nothing_is_kept_of_names_that_never_return(count):
    env = open_env(Crowd, teams={"all": "*"})
    sizes = [
        len(pickle.dumps(env._env._matches))
        for number, _ in enumerate(random_steps(env, count - 1))
        if number % (count // 10) == 0
    ]
    assert max(sizes) < 1.3 * min(sizes)


def test_check_names_the_teams_and_an_agent_that_leaves_its_space():
    def narrow():
        env = Duel(names=["cat", "mouse"])
        env.observation_spaces["mouse"] = type(env.observation_spaces["cat"])(0, 1, (3,))
        return env

    report = podrace.check(narrow, steps=20, layout={"workers": 0})
    assert report.teams == {"cat": {"cat": 1}, "mouse": {"mouse": 1}}
    assert len(report.problems) == 1
    assert "for agent 'mouse', observation[2]" in report.problems[0]
    assert podrace.check("openspiel:leduc_poker", steps=200, layout={"workers": 0}).ok


def test_an_opponent_that_waits_for_its_turn_is_found_in_agents_or_else_refused():
    class Later(Duel):
        def __init__(self, agents):
            super().__init__()
            self.agents = agents
            self.observation_space = self.observation_spaces["player_0"]

        def reset(self, seed=None):
            return {"player_0": super().reset(seed)[0]["player_0"]}, {}

    def unlisted(agents):
        inner = Later(agents)
        names = ("agents", "observation_space", "action_space", "reset", "step")
        return types.SimpleNamespace(**{name: getattr(inner, name) for name in names})

    assert len(teams_after_reset(lambda: unlisted(["player_0", "player_1"]), 3)) == 2
    with pytest.raises(podrace.InputError, match="'player_1' joined late"):
        play(lambda: unlisted([]), 3)


def test_an_agent_that_sits_out_steps_still_gets_the_groups_reward():
    class Paid(Duel):
        def step(self, actions):
            obs, _, *flags, _ = super().step(actions)
            return obs, {}, *flags, {name: {"group_reward": 1} for name in self.possible_agents}

    steps = play(lambda: Paid(["often", "rarely"], period=4), 4)
    agents = steps[4].reports["rarely"].deciding
    assert (agents.reward.tolist(), agents.group_reward.tolist()) == ([4], [4])
