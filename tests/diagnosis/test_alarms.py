import numpy as np
import pytest
from gymnasium import spaces

import podrace
from podrace.core.seeding import RandomStreams
from podrace.core.transitions import Episodes
from podrace.diagnosis.return_alarms import Collapse
from tests.support import env_with, train
from tests.support.envs import Bandit

ROUND = 128


def matching(rounds, algorithm=(), changes=(), **kwargs):
    algorithm = {"learning_rate": 0.01, "gamma": 0.0} | dict(algorithm)
    settings = {"algorithm": algorithm, "stop": {"steps": ROUND * rounds, "window": 16}}
    return train(env_with("Matching", **kwargs), "run", **settings | dict(changes))


def alarms(run):
    return {alarm["kind"]: alarm for alarm in run.summary["alarms"]}


def test_a_run_that_learns_raises_none_until_it_is_certain():
    run = matching(60)
    assert run.summary["mean_return"] > 7.5
    assert alarms(run).keys() <= {"entropy_gone"}


def test_a_collapse_is_named_soon_with_a_checkpoint_that_still_plays_well():
    run = matching(60, breaks_at=16 * 25, changes={"checkpoint": {"every_steps": ROUND, "keep": 1}})
    alarm = alarms(run)["collapse"]
    assert 25 < alarm["env_steps"] / ROUND <= 45
    assert "learning_rate" in alarm["cause"]
    assert int(alarm["checkpoint"][-24:-12]) <= 25 * ROUND
    policy = podrace.load(run.path / alarm["checkpoint"])
    assert [policy.act(0), policy.act(1)] == [0, 1]

    podrace.resume(run, quiet=True, stop={"steps": ROUND * 62})
    assert alarms(run)["collapse"] == alarm


def test_an_alarm_can_stop_the_run_or_be_off():
    with pytest.raises(podrace.PodraceError, match="The collapse alarm stopped the run"):
        matching(60, breaks_at=16 * 25, changes={"alarms": {"collapse": "stop"}})
    run = podrace.Run("run")
    assert run.summary["status"] == "failed"
    assert run.summary["env_steps"] == alarms(run)["collapse"]["env_steps"]

    quiet = train(env_with("Matching", resets=False), alarms={"suspect_reset": False})
    assert not alarms(quiet)


def test_a_reset_that_does_not_reset_is_suspected_by_train_and_by_check(capsys):
    env = env_with("Matching", resets=False, length=16)
    run = podrace.train(env, stop={"steps": 2048}, layout={"workers": 0}, metrics={"report": False})
    assert "Suspect the reset" in alarms(run)["suspect_reset"]["message"]
    assert "Warning: An env's first episode returns about" in capsys.readouterr().out
    assert "Suspect the reset" in " ".join(podrace.check(env, steps=100).problems)
    assert podrace.check(env_with("Matching", length=16), steps=100).ok


def test_a_reward_that_never_changes():
    assert "Every reward has been 0 " in alarms(matching(22, pay=0.0))["constant_reward"]["message"]


def test_a_rate_far_too_high_spikes_and_then_freezes_the_policy():
    def make():  # With one observation, a certain policy has one action, however the CPU rounds.
        return Bandit(spaces.Discrete(1), spaces.Discrete(2), lambda obs, action: action)

    algorithm = {"learning_rate": 3, "kl_limit": None, "entropy_coef": 0}
    run = train(make, algorithm=algorithm, stop={"steps": ROUND * 25})
    assert alarms(run).keys() == {"kl_spike", "entropy_gone", "constant_actions"}


@pytest.mark.parametrize(("lag", "stale"), [(1, False), (12, True)])
def test_stale_weights(lag, stale):
    run = matching(30, {"learning_rate": 1e-3}, {"rollout": {"lag": lag}})
    assert ("stale_weights" in alarms(run)) == stale


def test_no_episode_ends():
    rollout = {"envs": 1, "groups": 1, "length": 128}
    run = matching(41, length=None, changes={"rollout": rollout})
    assert "max_episode_steps" in alarms(run)["no_episodes"]["cause"]


@pytest.mark.parametrize("odd", [True, False])
def test_one_workers_returns_stand_apart(odd):
    seeds = RandomStreams(0).seeds("env", range(4, 8)) if odd else []
    layout = {"workers": 2, "inference": "central"}
    found = alarms(matching(12, odd_seeds=list(seeds), changes={"layout": layout}))
    assert ("odd_worker" in found) == odd
    assert not odd or "Worker 1, with envs 4 to 7" in found["odd_worker"]["message"]


def collapses(means, spread, rng):
    watch, envs = Collapse(8), np.arange(8)
    for update, mean in enumerate(means):
        episodes = Episodes(envs, 0 * envs, 0 * envs, rng.normal(mean, spread, 8), envs, {})
        if watch.add(episodes, update, update):
            return update
    return None


@pytest.mark.parametrize("offset", [0, -1000, 1000])
def test_noise_and_brief_dips_are_no_collapse_wherever_zero_is(offset):
    rng, rise = np.random.default_rng(0), np.linspace(0, 100, 50)
    healthy = [np.zeros(300), [*rise, *[100] * 250], [*rise, *[0] * 6, *[100] * 50]]
    for means in healthy:
        for spread in (1, 10, 100):
            assert collapses(np.add(means, offset), spread, rng) is None
    assert 50 < collapses(np.add([*rise, *[0] * 30], offset), 10, rng) <= 70


@pytest.mark.parametrize(("success", "collapsed"), [(0.05, False), (0.6, True)])
def test_a_task_that_is_only_won_or_lost(success, collapsed):
    rng, watch, envs = np.random.default_rng(0), Collapse(9), np.arange(8)  # One env is stuck.
    chances = [*np.linspace(0, success, 50), *[success] * 200, *[0] * 20]
    returns = [(rng.random(8) < chance).astype(float) for chance in chances]
    raised = [
        update
        for update, its in enumerate(returns)
        if watch.add(Episodes(envs, 0 * envs, 0 * envs, its, envs, {}), update, update)
    ]
    assert bool(raised) == collapsed
    assert min(raised, default=250) >= 250


def test_rewards_that_are_still_to_come_are_not_constant():
    run = train(env_with("LastStepPays", length=400), stop={"steps": ROUND * 24})
    assert "constant_reward" not in alarms(run)


@pytest.mark.parametrize(("later", "cause"), [(0.0, "still pays"), (1.0, "gone too far")])
def test_a_fall_to_exactly_nothing_points_first_at_the_env(later, cause):
    watch, envs = Collapse(16), np.arange(16)
    for update, level in enumerate([2.0] * 3 + [9.0] * 3 + [later] * 12):
        alarm = watch.add(Episodes(envs, envs, envs, np.full(16, level), envs, {}), update, update)
    assert cause in alarm.cause
