import dataclasses
import pickle
import types
from itertools import islice

import numpy as np
import pyspiel
import pytest

import podrace
from podrace.config.layers import python_layer, target_layer
from podrace.config.resolve import resolve
from podrace.core.heartbeat import Heartbeat
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import MASK
from podrace.envs.probe import play_randomly
from podrace.envs.source import EnvSource
from tests.support.games import Crowd, Duel, Lives, game_with, parallel_lives


def play(target, steps, envs=1, **settings):
    """Return the adapter, each step of random play, and the user's own envs."""
    made = []
    source = EnvSource.find(resolve([target_layer(target), python_layer("test", settings)]))
    source = dataclasses.replace(source, outermost=lambda game: made.append(game.env) or game)
    env = source.open(Heartbeat(), range(envs), 0)
    return env, [it.step for it in islice(play_randomly(env, RandomStreams(0)), steps + 1)], made


def news(steps, role, which):
    return [getattr(step.reports[role], which) for step in steps if role in step.reports]


@pytest.mark.parametrize("make", [Lives, parallel_lives])
def test_agents_die_join_and_time_out(make):
    env, steps, (own,) = play(make, 10)

    ended = [
        (tick, *rows.obs[""][i].tolist(), rows.reward[i], bool(rows.terminated[i]))
        for tick, rows in enumerate(news(steps, "unit", "ended"))
        for i in range(len(rows.env) if rows else 0)
    ]
    assert ended == [(3, 0, 3, -1, True), (10, 2, 10, 0.5, False), (10, 1, 10, 0.5, False)]
    assert own.asked == [["unit_0", "unit_2"]] * 3 + [["unit_2"]] * 2 + [["unit_1", "unit_2"]] * 5
    assert own.resets == 2
    assert env.teams == {"all": {"unit": 3}}
    assert [step.matches and step.matches.returns.tolist() for step in steps] == [None] * 10 + [
        [[(0 + 5 + 2.5) / 3]]
    ]
    assert max(rows.slot.max() for rows in news(steps, "unit", "deciding")) == 1


def test_in_tic_tac_toe_the_reward_goes_to_whoever_has_the_line():
    env, steps, _ = play("pettingzoo:tictactoe", 300, envs=2)

    lines = np.arange(9).reshape(3, 3)
    lines = [*lines, *lines.T, lines.diagonal(), np.fliplr(lines).diagonal()]
    winners = set()
    for rows in filter(None, news(steps, "player", "ended")):
        for board, reward, team in zip(
            rows.obs["['observation']"].reshape(-1, 9, 2), rows.reward, rows.team, strict=True
        ):
            own, other = (any(board[line, side].all() for line in lines) for side in (0, 1))
            assert reward == own - other
            winners.update([team] * own)
    assert winners == {0, 1}
    assert env.teams == {"player_1": {"player": 1}, "player_2": {"player": 1}}
    for rows in news(steps, "player", "deciding"):
        marks = rows.obs["['observation']"].reshape(2, 9, 2).sum(axis=2)
        assert rows.team.tolist() == (marks.sum(axis=1) % 2).tolist()
        assert (rows.obs[MASK] == (marks == 0)).all()
        assert not rows.reward.any()


def test_the_parallel_and_turn_based_forms_of_an_env_give_the_same_returns():
    def returns(target):
        env = EnvSource.find(resolve([target_layer(target)])).open(Heartbeat(), range(1), 0)
        step, earned = env.reset([3]), dict.fromkeys(("adversary", "agent"), 0.0)
        while step.matches is None:
            asked = {role: it.deciding for role, it in step.reports.items() if it.deciding}
            step = env.step({role: {"": rows.slot + 1} for role, rows in asked.items()})
            for role, report in step.reports.items():
                earned[role] += sum(rows.reward.sum() for rows in report if rows)
        assert env.teams == {"adversary": {"adversary": 1}, "agent": {"agent": 2}}
        assert step.matches.returns[0] == pytest.approx([earned["adversary"], earned["agent"] / 2])
        return earned

    parallel = returns("pettingzoo:mpe/simple_adversary_v3")
    assert parallel == pytest.approx(returns("mpe2.simple_adversary_v3:env"))
    assert parallel["adversary"] < 0


def test_kuhn_poker_deals_fairly_and_pays_what_openspiel_expects():
    from open_spiel.python import policy
    from open_spiel.python.algorithms.expected_game_score import policy_value

    env, steps, _ = play("openspiel:kuhn_poker", 400, envs=64)

    game = pyspiel.load_game("kuhn_poker")
    expected = policy_value(game.new_initial_state(), [policy.UniformRandomPolicy(game)] * 2)
    returns = np.concatenate([step.matches.returns for step in steps if step.matches])
    assert returns.mean(axis=0) == pytest.approx(expected, abs=0.05)
    assert not returns.sum(axis=1).any()
    asked = news(steps, "player", "deciding")
    assert len({tuple(obs) for rows in asked for obs in rows.obs[""]}) == 12
    assert all((rows.obs[""][:, 1] == rows.team).all() for rows in asked)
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
    env, steps, _ = play(target, 30)
    assert len(env.teams) == teams
    assert {len(rows.env) for rows in news(steps, "player", "deciding")} == {at_once}
    assert any(step.matches.returns.any() for step in steps if step.matches)


def test_a_step_limit_truncates_everyone_and_pays_what_they_had_not_been_told_of():
    target = {"id": "mpe2.simple_spread_v4:env", "max_episode_steps": 4}
    _, steps, _ = play(target, 4)
    ended = steps[4].reports["agent"].ended
    assert ended.terminated.tolist() == [False] * 3
    assert (ended.reward < 0).sum() == 2  # The first was told at its second turn.
    assert steps[4].matches is not None


def test_the_config_can_map_agents_to_roles_and_teams():
    roles = {"left": {"agents": ["a?"]}, "right": {"agents": "b*"}}
    names = game_with("Duel", names=["ax", "by"])
    assert play(names, 0, roles=roles)[0].teams == {"left": {"left": 1}, "right": {"right": 1}}
    together = play(names, 0, roles=roles, teams={"us": ["left", "by"]})[0]
    assert together.teams == {"us": {"left": 1, "right": 1}}
    shared = play(names, 0, roles={"both": {"agents": "*"}}, teams={"x": "ax", "y": "by"})[0]
    assert shared.teams == {"x": {"both": 1}, "y": {"both": 1}}


def test_an_outcome_is_passed_on_and_the_other_team_gets_a_draw():
    _, steps, _ = play(game_with("Duel", outcome="win"), 10)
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
def test_what_cannot_be_cast_is_refused_by_name(kwargs, settings, message):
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


def test_nothing_is_kept_of_names_that_never_return():
    env = EnvSource.find(
        resolve([target_layer(Crowd), python_layer("test", {"teams": {"all": "*"}})])
    ).open(Heartbeat(), range(1), 0)
    sizes = [
        len(pickle.dumps(env._env._tables))
        for tick, _ in enumerate(islice(play_randomly(env, RandomStreams(0)), 5000))
        if tick % 500 == 0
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
    assert podrace.check("openspiel:leduc_poker", steps=200).ok


def test_a_rival_that_waits_for_its_turn_is_found_in_agents_or_else_refused():
    class Later(Duel):
        def __init__(self, agents):
            super().__init__()
            self.agents, self.observation_space = agents, self.observation_spaces["player_0"]

        def reset(self, seed=None):
            return {"player_0": super().reset(seed)[0]["player_0"]}, {}

    def unlisted(agents):
        inner = Later(agents)
        names = ("agents", "observation_space", "action_space", "reset", "step")
        return types.SimpleNamespace(**{name: getattr(inner, name) for name in names})

    assert len(play(lambda: unlisted(["player_0", "player_1"]), 3)[0].teams) == 2
    with pytest.raises(podrace.InputError, match="'player_1' joined late"):
        play(lambda: unlisted([]), 3)


def test_an_agent_that_sits_out_steps_still_gets_the_groups_reward():
    class Paid(Duel):
        def step(self, actions):
            obs, _, *flags, _ = super().step(actions)
            return obs, {}, *flags, {name: {"group_reward": 1} for name in self.possible_agents}

    _, steps, _ = play(lambda: Paid(["often", "rarely"], period=4), 4)
    rows = steps[4].reports["rarely"].deciding
    assert (rows.reward.tolist(), rows.group_reward.tolist()) == ([4], [4])
