import dataclasses

import numpy as np
import pytest

import podrace
from podrace.config.layers import python_layer, target_layer
from podrace.config.resolve import resolve
from podrace.core.heartbeat import Heartbeat
from podrace.core.learner import PolicyVersion
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Deciding, Report
from podrace.core.teammates import SELF, TeammateSpec, TeamView
from podrace.envs.gym_conversion import convert_space
from podrace.envs.source import EnvSource
from podrace.rollout.env_runner import EnvRunner
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.role_settings import RoleSettings
from podrace.rollout.team_observations import TeamObservations
from tests.support.envs import box
from tests.support.games import game_with


def collect(max_teammates):
    """Return five rounds of three envs, each role's view of its team, and each env's own log."""
    settings = {
        "algorithm": {"name": "poca", "max_teammates": max_teammates},
        "teams": {"all": "*"},
    }
    resolved = resolve([target_layer(game_with("Crowd", length=7)), python_layer("", settings)])
    games = []

    def keep(game):
        games.append(game)
        return game

    source = dataclasses.replace(EnvSource.find(resolved), outer_wrapper=keep)
    env = source.open(Heartbeat(), range(3), 0)
    env.reset([0, 1, 2])
    role_settings = RoleSettings(resolved.config, env.roles, env.teams)
    runner = EnvRunner(env, 0, [0, 1, 2], PolicyCache(role_settings, 0), np.random.default_rng(0))
    rounds = [runner.collect(PolicyVersion(0, {}), 10) for _ in range(5)]
    views = {role: role_settings.team_view(role, spec) for role, spec in env.roles.items()}
    return rounds, views, [game.env.log for game in games]


def teammates(view, obs, row):
    """Return by each teammate's name the tick of its observation, and its action."""
    return {
        f"{spec.role}_{int(number)}": (tick, action[0])
        for spec in view.roles
        for (number, tick), action, present in zip(
            obs[spec.entry("")][row], obs[spec.action][row], obs[spec.present][row], strict=True
        )
        if present
    }


def test_a_transition_has_its_teammates_their_rewards_and_their_future():
    rounds, views, logs = collect(max_teammates=6)

    outlived = last_to_die = 0
    for role, batch in (item for collected in rounds for item in collected.transitions.items()):
        next_obs = batch.next_obs()
        for row, (env, tick) in enumerate(zip(batch.env, batch.tick, strict=True)):
            name = f"{role}_{int(batch.obs[''][row, 0])}"
            step = logs[env][tick]
            assert teammates(views[role], batch.obs, row) == {
                other: (tick, action) for other, action in step["actions"].items() if other != name
            }
            assert batch.reward[row] == sum(step["rewards"].values()) + 100

            living = set(step["living"]) - {name}
            next_teammates = teammates(views[role], next_obs, row)
            next_ticks = {other: next_tick for other, (next_tick, _) in next_teammates.items()}
            assert next_ticks == dict.fromkeys(living, tick + 1)
            died = name not in step["living"]
            assert batch.terminated[row] == (died and not living)
            assert batch.truncated[row] == ((died or tick % 7 == 6) and not batch.terminated[row])
            role_lives_on = any(other.startswith(role) for other in living)
            assert next_obs[SELF][row] != (died and role_lives_on)
            outlived += died and bool(living)
            last_to_die += batch.terminated[row]
    assert outlived > 50
    assert last_to_die > 2


def test_a_team_too_big_for_the_critic_is_refused():
    with pytest.raises(
        podrace.InputError, match=r"room for 1. Raise roles\.bee\.algorithm\.max_teammates"
    ):
        collect(max_teammates=1)


def test_a_unity_group_that_outgrows_the_critic_is_read_in_part_with_a_warning():
    spec = RoleSpec(convert_space(box(1), "observation"), convert_space(box(1), "action"))
    view = TeamView((TeammateSpec("bee", spec, 1),), pooled=True)
    slot = np.arange(4)
    rows = Deciding(
        env=np.zeros_like(slot),
        slot=slot,
        obs={"": slot[:, None] + 10.0},
        reward=np.zeros(4),
        team=np.zeros_like(slot),
        group=slot // 3,
    )
    team_observations = TeamObservations(1)
    team_observations.add_role("bee", spec)
    team_observations.begin_step({"bee": Report(None, rows)}, None)
    team_observations.finish_step()
    with pytest.warns(UserWarning, match="has 2 teammates .* reads the first 1"):
        obs = team_observations.attach("bee", view, rows).obs
    assert obs[view.roles[0].present].ravel().tolist() == [True, True, True, False]
    assert obs[view.roles[0].entry("")].ravel()[:3].tolist() == [11, 10, 10]
