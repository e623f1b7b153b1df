import json
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

import podrace
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import RoleSpec
from podrace.core.transitions import Episodes
from podrace.diagnosis.alarms import NoEpisodesDetector, RoleMonitor
from podrace.diagnosis.return_alarms import CollapseDetector
from podrace.envs.gym_conversion import convert_space
from tests.support import env_with, long, settings, train
from tests.support.envs import Bandit

ROUND = 128
BIT = spaces.Discrete(2)
SPEC = RoleSpec(convert_space(BIT, "observation"), convert_space(BIT, "action"))
FREEZING = {"learning_rate": 3, "kl_limit": None, "entropy_coef": 0}
FROZEN = {"constant_actions", "entropy_gone"}


def train_matching(rounds, algorithm=(), changes=(), **kwargs):
    algorithm = {"learning_rate": 0.01, "gamma": 0.0} | dict(algorithm)
    sections = {"algorithm": algorithm, "stop": {"steps": ROUND * rounds, "window": 16}}
    return train(env_with("Matching", **kwargs), "run", **sections | dict(changes))


def alarms(run):
    return {alarm["kind"]: alarm for alarm in run.summary["alarms"]}


def one_episode_per_env(returns):
    envs = np.arange(len(returns))
    zeros = np.zeros_like(envs)
    returns = np.asarray(returns, float)
    return Episodes(env=envs, slot=zeros, tick=zeros, total_reward=returns, length=envs, info={})


def alarm_kinds(monitor, rounds, returns, **metrics):
    """Give the monitor some identical rounds, whose rewards and actions vary."""
    raised = []
    for env_steps in range(0, rounds * ROUND, ROUND):
        monitor.add_transitions(ROUND, rewards=np.array([0.0, 1.0]), actions=np.array([[0], [1]]))
        raised += monitor.add_episodes(one_episode_per_env(returns), env_steps)
        raised += monitor.learned(metrics, env_steps)
    return {alarm.kind for alarm in raised}


def make_monitor(worker_envs=(), has_learning_opponents=False, saved=None):
    return RoleMonitor(SPEC, 8, worker_envs, has_learning_opponents, saved)


def test_a_run_that_learns_raises_no_alarm():
    run = train_matching(60)
    assert run.summary["mean_return"] > 7.5
    assert not alarms(run)


def test_a_collapse_is_named_soon_with_a_checkpoint_that_still_plays_well():
    run = train_matching(
        60, breaks_at=16 * 25, changes={"checkpoint": {"every_steps": ROUND, "keep": 1}}
    )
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
        train_matching(60, breaks_at=16 * 25, changes={"alarms": {"collapse": "stop"}})
    run = podrace.Run("run")
    assert run.summary["status"] == "failed"
    assert run.summary["env_steps"] == alarms(run)["collapse"]["env_steps"]

    quiet = train(env_with("Matching", resets=False), alarms={"suspect_reset": False})
    assert not alarms(quiet)


def test_a_reset_that_does_not_reset_is_suspected_by_train_and_by_check(capsys):
    env = env_with("Matching", resets=False, length=16)
    run = podrace.train(env, **settings(stop={"steps": 1024}))
    assert "Suspect the reset" in alarms(run)["suspect_reset"]["message"]
    assert "Warning: An env's first episode returns about" in capsys.readouterr().out
    options = {"steps": 100, "layout": {"workers": 0}}
    assert "Suspect the reset" in " ".join(podrace.check(env, **options).problems)
    assert podrace.check(env_with("Matching", length=16), **options).ok


def test_a_reward_that_never_changes_is_reported():
    assert (
        "Every reward has been 0 "
        in alarms(train_matching(22, pay=0.0))["constant_reward"]["message"]
    )


def test_a_rate_far_too_high_spikes_and_then_freezes_the_policy():
    def make():  # With one observation, a certain policy has one action, however the CPU rounds.
        rng = np.random.default_rng(0)
        return Bandit(spaces.Discrete(1), spaces.Discrete(2), lambda obs, action: rng.random())

    run = train(make, algorithm=FREEZING, stop={"steps": ROUND * 25})
    assert alarms(run).keys() >= {"kl_spike", *FROZEN}


@pytest.mark.long
def test_a_policy_that_settles_on_the_best_action_raises_neither_alarm_even_after_a_resume():
    def make():
        return Bandit(spaces.Discrete(1), spaces.Discrete(2), lambda obs, action: action)

    run = train(make, algorithm=FREEZING, stop={"steps": ROUND * 25})
    podrace.resume(run, env=make, quiet=True, stop={"steps": ROUND * 40})
    assert run.metrics[-1]["learn/entropy"] < 1e-3
    assert not alarms(run).keys() & FROZEN


def frozen_alarms(monitor, exploring, frozen, *, one_action=True, rewards=(0, 1), lengths=(5, 5)):
    """Explore for 3 rounds, and then stop. The returns are each round's, or None for no episode."""
    raised = []
    for index in range(25):
        is_frozen = index >= 3
        actions = np.array([[0], [0 if is_frozen and one_action else 1]])
        monitor.add_transitions(ROUND, np.array(rewards, float), actions)
        if returns := frozen if is_frozen else exploring:
            episodes = one_episode_per_env(returns * 4)
            episodes = replace(episodes, length=np.full(len(episodes), lengths[is_frozen]))
            raised += monitor.add_episodes(episodes, index)
        raised += monitor.learned({"entropy": 1e-4 if is_frozen else 0.6}, index)
    return {alarm.kind for alarm in raised} & FROZEN


STEP_PENALTY = {"rewards": (-1, -1), "one_action": False}


@pytest.mark.parametrize(
    ("exploring", "frozen", "options", "expected"),
    [
        pytest.param([0, 0, 0, 1], [1], {}, set(), id="finds the goal"),
        pytest.param([0, 0, 0, 1], [0], {}, FROZEN, id="loses the goal"),
        pytest.param([0], [0], {}, FROZEN, id="never saw the goal"),
        pytest.param([0, 0.6, 1], [0.6], {}, FROZEN, id="second best"),
        pytest.param([0, 1, 10, 11.2], [10, 11], {}, set(), id="best action, varied starts"),
        pytest.param([2, 4, 6], [2, 4, 6], {}, FROZEN, id="no better than chance"),
        pytest.param([-9000, -800], [-13], STEP_PENALTY, set(), id="shortest path"),
        pytest.param([-9000, -30], [-200], STEP_PENALTY, {"entropy_gone"}, id="long path"),
        pytest.param([-9000, -800], None, STEP_PENALTY, {"entropy_gone"}, id="stuck for ever"),
        pytest.param(
            [-9000, -800],
            [-200],
            STEP_PENALTY | {"lengths": (150, 200)},
            {"entropy_gone"},
            id="stuck until the time limit",
        ),
    ],
)
def test_a_policy_may_stop_exploring_only_at_a_good_return(exploring, frozen, options, expected):
    assert frozen_alarms(make_monitor(), exploring, frozen, **options) == expected


def test_a_solved_task_stays_solved_in_the_next_lesson_but_not_against_learning_opponents():
    monitor = make_monitor()
    assert not frozen_alarms(monitor, [0, 10], [10])
    monitor.forget()
    assert not frozen_alarms(monitor, [8], [8])
    assert frozen_alarms(make_monitor(has_learning_opponents=True), [0, 10], [10]) == FROZEN


def test_a_checkpoint_that_holds_only_the_peak_return_still_resumes():
    monitor = make_monitor(saved=[[16, 144.0, 1296.0], 1.0, 0])
    assert alarm_kinds(monitor, 15, [1] * 8) == {"collapse"}


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "best"),
    [({"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}}, 1), ("CliffWalking-v1", -13)],
)
def test_a_solved_grid_world_raises_neither_alarm(env, best):
    algorithm = {
        "learning_rate": 1e-3,
        "entropy_coef": 0,
        "gamma": 0.95,
        "normalize_rewards": False,
    }
    run = train(env, algorithm=algorithm, stop={"steps": ROUND * 600})
    assert run.summary["mean_return"] == pytest.approx(best, rel=0.35)
    assert max(row["learn/entropy"] for row in run.metrics[-10:]) < 0.01 * np.log(4)
    assert not alarms(run).keys() & FROZEN


@pytest.mark.parametrize(("lag", "stale"), [long(1, False), (12, True)])
def test_a_long_lag_is_reported_as_stale_weights(lag, stale):
    run = train_matching(30, {"learning_rate": 1e-3}, {"rollout": {"lag": lag}})
    assert ("stale_weights" in alarms(run)) == stale


@pytest.mark.parametrize(
    ("lag", "drift", "expected"),
    [(1, 0.01, set()), (1, 0.3, {"stale_weights"}), (9, 0.01, {"stale_weights"})],
)
def test_a_short_lag_is_stale_only_if_the_policy_drifts(lag, drift, expected):
    assert alarm_kinds(make_monitor(), 6, [1] * 8, lag=lag, behaviour_kl=drift) == expected


def test_an_env_whose_episodes_never_end_is_reported(monkeypatch):
    monkeypatch.setattr("podrace.diagnosis.alarms._MIN_STEPS_WITHOUT_EPISODE", 40)
    run = train_matching(3, length=None)
    assert "max_episode_steps" in alarms(run)["no_episodes"]["cause"]


def test_episodes_are_missed_after_5000_steps_or_ten_times_the_longest_gap():
    detector = NoEpisodesDetector(envs=2, env_steps=0)
    assert detector.add(False, 2 * 5000) is None
    assert detector.add(False, 2 * 5001).kind == "no_episodes"
    assert detector.add(True, 2 * 6000) is None
    assert detector.add(False, 2 * 66_000) is None
    assert detector.add(False, 2 * 66_001).since == 2 * 6000


@pytest.mark.parametrize("odd", [True, long(False)])
def test_a_worker_whose_returns_stand_apart_is_named(odd):
    seeds = RandomStreams(0).seeds("env", range(4, 8)) if odd else []
    layout = {"workers": 2, "inference": "central"}
    raised = alarms(train_matching(12, odd_seeds=list(seeds), changes={"layout": layout}))
    assert ("odd_worker" in raised) == odd
    assert not odd or "Worker 1, with envs 4 to 7" in raised["odd_worker"]["message"]


@pytest.mark.parametrize(
    ("second_return", "has_learning_opponents", "expected"),
    [(5, False, set()), (1, False, {"odd_worker"}), (1, True, set())],
)
def test_workers_may_differ_only_against_learning_opponents(
    second_return, has_learning_opponents, expected
):
    monitor = make_monitor([range(4), range(4, 8)], has_learning_opponents)
    assert alarm_kinds(monitor, 8, [5] * 4 + [second_return] * 4) == expected


def test_the_peak_return_survives_a_resume_but_not_a_change_of_task():
    monitor = make_monitor()
    assert not alarm_kinds(monitor, 4, [1] * 8) | alarm_kinds(monitor, 4, [9] * 8)
    resumed = make_monitor(saved=json.loads(json.dumps(monitor.to_json())))
    assert alarm_kinds(resumed, 15, [1] * 8) == {"collapse"}
    monitor.forget()
    assert not alarm_kinds(monitor, 15, [1] * 8)


def first_collapse(means, spread, rng):
    detector = CollapseDetector(8)
    for update, mean in enumerate(means):
        episodes = one_episode_per_env(rng.normal(mean, spread, 8))
        if detector.add(episodes, update, update):
            return update
    return None


@pytest.mark.parametrize("offset", [0, -1000, 1000])
def test_noise_and_brief_dips_are_no_collapse_wherever_zero_is(offset):
    rng = np.random.default_rng(0)
    rise = np.linspace(0, 100, 50)
    healthy = [np.zeros(300), [*rise, *[100] * 250], [*rise, *[0] * 6, *[100] * 50]]
    for means in healthy:
        for spread in (1, 10, 100):
            assert first_collapse(np.add(means, offset), spread, rng) is None
    assert 50 < first_collapse(np.add([*rise, *[0] * 30], offset), 10, rng) <= 70


@pytest.mark.parametrize(("success", "collapsed"), [(0.05, False), (0.6, True)])
def test_a_task_that_is_won_or_lost_collapses_only_if_it_was_often_won(success, collapsed):
    rng = np.random.default_rng(0)
    detector = CollapseDetector(9)  # One env is stuck.
    chances = [*np.linspace(0, success, 50), *[success] * 200, *[0] * 20]
    returns = [(rng.random(8) < chance).astype(float) for chance in chances]
    raised = [
        update
        for update, round_returns in enumerate(returns)
        if detector.add(one_episode_per_env(round_returns), update, update)
    ]
    assert bool(raised) == collapsed
    assert min(raised, default=250) >= 250


def test_rewards_that_are_still_to_come_are_not_constant():
    run = train(env_with("LastStepPays", length=400), stop={"steps": ROUND * 24})
    assert "constant_reward" not in alarms(run)


@pytest.mark.parametrize(("later", "cause"), [(0.0, "still pays"), (1.0, "gone too far")])
def test_a_fall_to_exactly_zero_points_first_at_the_env(later, cause):
    detector = CollapseDetector(16)
    for update, level in enumerate([2.0] * 3 + [9.0] * 3 + [later] * 12):
        alarm = detector.add(one_episode_per_env([level] * 16), update, update)
    assert cause in alarm.cause
