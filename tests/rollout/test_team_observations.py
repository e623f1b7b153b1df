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
from podrace.envs.gym_spaces import convert_space
from podrace.envs.source import EnvSource
from podrace.rollout.env_runner import EnvRunner
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.role_settings import RoleSettings
from podrace.rollout.team_observations import TeamObservations
from tests.support.envs import box
from tests.support.games import game_with


def collect(most):
    settings = {"algorithm": {"name": "poca", "max_teammates": most}, "teams": {"all": "*"}}
    resolved = resolve([target_layer(game_with("Crowd", length=7)), python_layer("", settings)])
    made = []
    source = dataclasses.replace(EnvSource.find(resolved), outermost=lambda g: made.append(g) or g)
    env = source.open(Heartbeat(), range(3), 0)
    env.reset([0, 1, 2])
    role_settings = RoleSettings(resolved.config, env.roles, env.teams)
    actor = EnvRunner(env, 0, [0, 1, 2], PolicyCache(role_settings, 0), np.random.default_rng(0))
    rounds = [actor.collect(PolicyVersion(0, {}), 10) for _ in range(5)]
    views = {role: role_settings.team_view(role, spec) for role, spec in env.roles.items()}
    return rounds, views, [game.env.ledger for game in made]


def teammates(view, obs, row):
    """Return each one's name, the tick of its observation, and its action."""
    return {
        f"{mates.role}_{int(number)}": (tick, action[0])
        for mates in view.mates
        for (number, tick), action, present in zip(
            *(obs[key][row] for key in (mates.entry(""), mates.action, mates.present)), strict=True
        )
        if present
    }


def test_a_transition_has_its_teammates_their_rewards_and_their_future():
    rounds, views, ledgers = collect(most=6)

    outlived = last_of_all = 0
    for role, got in (item for each in rounds for item in each.transitions.items()):
        following = got.next_obs()
        for row, (env, tick) in enumerate(zip(got.env, got.tick, strict=True)):
            name, step = f"{role}_{int(got.obs[''][row, 0])}", ledgers[env][tick]
            acting = {other: (tick, a) for other, a in step["actions"].items() if other != name}
            assert teammates(views[role], got.obs, row) == acting
            assert got.reward[row] == sum(step["rewards"].values()) + 100

            living = set(step["living"]) - {name}
            ticks = {k: v[0] for k, v in teammates(views[role], following, row).items()}
            assert ticks == dict.fromkeys(living, tick + 1)
            died = name not in step["living"]
            assert got.terminated[row] == (died and not living)
            assert got.truncated[row] == ((died or tick % 7 == 6) and not got.terminated[row])
            assert following[SELF][row] != (died and any(it[:3] == role for it in living))
            outlived += died and bool(living)
            last_of_all += got.terminated[row]
    assert outlived > 50
    assert last_of_all > 2


def test_a_team_too_big_for_the_critic_is_refused():
    with pytest.raises(
        podrace.InputError, match=r"room for 1. Raise roles\.bee\.algorithm\.max_teammates"
    ):
        collect(most=1)


def test_a_unity_group_that_outgrows_the_critic_is_read_in_part_with_a_warning():
    spec = RoleSpec(convert_space(box(1), "observation"), convert_space(box(1), "action"))
    team_observations, slot, view = (
        TeamObservations(1),
        np.arange(4),
        TeamView((TeammateSpec("bee", spec, 1),), pooled=True),
    )
    team_observations.add_role("bee", spec)
    rows = Deciding(
        0 * slot, slot, {"": slot[:, None] + 10.0}, 0.0 * slot, 0 * slot, group=slot // 3
    )
    team_observations.hear({"bee": Report(None, rows)}, None)
    team_observations.move_on()
    with pytest.warns(UserWarning, match="has 2 teammates .* reads the first 1"):
        obs = team_observations.attach("bee", view, rows).obs
    assert obs[view.mates[0].present].ravel().tolist() == [True, True, True, False]
    assert obs[view.mates[0].entry("")].ravel()[:3].tolist() == [11, 10, 10]
