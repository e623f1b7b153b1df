"""A failed env or worker is restarted, and the learner gets only steps that really happened."""

import multiprocessing
import os
import re
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import podrace
from podrace.core.errors import EnvError, EnvStopped, OutOfRestarts
from podrace.core.restarts import RestartBudget, RestartLimit
from podrace.core.seeding import RandomStreams
from tests.support import restart_envs
from tests.support.envs import Corridor
from tests.support.replay import replays, train_replay
from tests.support.restart_envs import EPISODE_LENGTH, INSTANCE, LEVEL, STEPS, instance_id
from tests.workers.helpers import (
    ENV_SEEDS,
    INLINE,
    ONE_CENTRAL,
    ONE_LOCAL,
    TWO_CENTRAL,
    TWO_LOCAL,
    assert_failed_run_was_saved,
    envs_in_worker_1,
    long_variant,
    step_times,
)

ROUND = 128
FIRST_LESSON = {"value": 1, "measure": "progress", "threshold": 0.1, "episodes": 0}
LESSONS = {"level": {"lessons": [FIRST_LESSON, {"value": 2}]}}
ONE_TEAM = {"both": ["player_0", "player_1"]}
RESTART_ON_NAN = {"non_finite": "restart"}


def failing(fault, kind="StepCounter", **options):
    """By default, env 5 has the fault in its step 40."""
    kwargs = {"fault": fault, "victim": ENV_SEEDS[5]} | options
    return {"id": f"{restart_envs.__name__}:{kind}", "kwargs": kwargs}


def assert_only_real_steps(run, restarted, agents=1):
    """Check the replay. Return it, and a mask of its rows that come from restarted envs."""
    (replay,) = replays(run).values()
    obs, next_obs = replay["obs"], replay["next"]
    assert len(obs) == agents * run.summary["env_steps"] >= agents * 512
    assert (next_obs[:, INSTANCE] == obs[:, INSTANCE]).all()
    assert (next_obs[:, STEPS] == obs[:, STEPS] + 1).all()
    assert (replay["reward"] == next_obs[:, STEPS]).all()
    assert (replay["action"][:, 0] == replay["version"]).all()

    instances = obs[:, INSTANCE].astype(int)
    for instance in set(instances):  # Each counts up from 0, with no step lost or played twice.
        steps = obs[(instances == instance) & (replay["slot"] == 0), STEPS]
        assert steps.tolist() == list(range(len(steps)))
    after_restart = ~np.isin(instances, [instance_id(seed) for seed in ENV_SEEDS])
    assert set(replay["env"][after_restart]) == set(restarted)
    for env in restarted:  # The ticks leave a gap, so no learner can join the two episodes.
        before = (replay["env"] == env) & ~after_restart
        after = (replay["env"] == env) & after_restart
        terminated = replay["terminated"][before][replay["tick"][before].argmax()]
        assert replay["tick"][after].min() + terminated > replay["next_tick"][before].max()
    assert not multiprocessing.active_children()
    return replay, after_restart


@pytest.mark.parametrize(
    ("env", "layout", "restarted", "reason"),
    [
        (failing("raise"), INLINE, [5], "in step 40 of env 5:.*envs.py.*DivisionError: planted"),
        (failing("sys.exit"), INLINE, [5], "SystemExit"),
        (failing("nan"), INLINE, [5], "step 40 of env 5: the reward is nan"),
        (failing("raise", "NativeBatch"), INLINE, [5], "planted"),
        long_variant(failing("raise"), ONE_CENTRAL, [5], "in step 40 of env 5:.*planted"),
        (failing("segfault"), TWO_CENTRAL, range(4, 8), "Worker 1 was killed by signal SIGSEGV"),
        long_variant(failing("exit"), ONE_LOCAL, range(8), "Worker 0 exited with status 0"),
        long_variant(
            failing("raise", exits_in_close=True), ONE_CENTRAL, range(8), "7 in the close.*planted"
        ),
        long_variant(failing("hang"), ONE_CENTRAL, range(8), "Worker 0 hung for 3 s in step 40"),
        long_variant(failing("raise"), TWO_LOCAL, [5], "env 5:.*planted"),
        long_variant(failing("hang"), TWO_LOCAL, range(4, 8), "Worker 1 hung"),
    ],
)
def test_what_failed_is_restarted_with_the_current_lesson(env, layout, restarted, reason):
    run = train_replay(
        env,
        {"signs": True},
        layout=layout | {"step_timeout_s": 3 if env["kwargs"]["fault"] == "hang" else 60},
        faults=RESTART_ON_NAN,
        parameters=LESSONS,
    )

    replay, after_restart = assert_only_real_steps(run, restarted)
    assert (replay["obs"][after_restart, LEVEL] == 2).all()
    assert (run.summary["restarts"], run.metrics[-1]["restarts"]) == (1, 1)
    assert "an env was restarted" in run.summary["not_reproducible_because"]
    assert re.search(reason, (run.path / "faults.log").read_text(), re.DOTALL)
    assert {episode["length"] for episode in run.episodes} <= {EPISODE_LENGTH}


def test_a_hung_worker_is_replaced_until_the_budget_is_spent():
    env = failing("hang", victim=None, at=3)
    message = r"max_restarts is 1\)\. Worker 1 hung for 1 s in step 3 of env 4.*step_timeout_s"
    with envs_in_worker_1(env, RestartBudget(RestartLimit(1)), step_timeout_s=1) as envs:
        step = step_times(envs, 3, action=0)

        assert [restart.env for restart in step.restarts] == [0, 1, 2, 3]
        obs = step.reports["agent"].deciding.obs[""]
        assert (obs[:, STEPS] == 0).all()
        assert not np.isin(obs[:, INSTANCE], [instance_id(seed) for seed in ENV_SEEDS]).any()
        with pytest.raises(OutOfRestarts, match=message):
            step_times(envs, 3, action=0)


def test_a_worker_that_dies_while_it_restarts_an_env_still_reports_the_envs_error():
    env = failing("raise", exits_in_close=True, at=3)
    budget = RestartBudget(RestartLimit(1))
    with envs_in_worker_1(env, budget) as envs:
        step = step_times(envs, 3, action=0)

    (failure,) = budget.fetch()
    assert len(step.restarts) == 4
    assert re.search(r"(?s)status 7 in the close of env 5\. Before that:.*planted", failure)


@pytest.mark.parametrize("fault", ["raise", "nan"])
def test_a_vector_env_is_restarted_as_a_whole(fault):
    run = train_replay(failing(fault, "vector_of_two"), {"signs": True}, faults=RESTART_ON_NAN)
    assert_only_real_steps(run, [4, 5])
    assert run.summary["restarts"] == 1


@pytest.mark.parametrize(("fault", "step"), [("raise", 40), ("nan", 5 * EPISODE_LENGTH)])
def test_a_game_that_fails_costs_the_others_nothing(fault, step):
    env = failing(fault, "TwoPlayers", at=step)
    run = train_replay(env, {"signs": True}, faults=RESTART_ON_NAN, teams=ONE_TEAM)
    assert_only_real_steps(run, [5], agents=2)
    assert {episode["length"] for episode in run.episodes} == {EPISODE_LENGTH}


@pytest.mark.parametrize(("kind", "agents"), [("StepCounter", 1), ("TwoPlayers", 2)])
def test_a_reset_that_raises_costs_the_episode_before_it_nothing(kind, agents):
    options = {"teams": ONE_TEAM} if agents > 1 else {}
    run = train_replay(failing("raise", kind, phase="later reset"), {"signs": True}, **options)

    replay, after_restart = assert_only_real_steps(run, [5], agents)
    before = (replay["env"] == 5) & ~after_restart
    assert (before.sum(), replay["terminated"][before].sum()) == (agents * EPISODE_LENGTH, agents)
    assert (run.summary["env_steps"], run.summary["restarts"]) == (512, 1)
    assert len(run.episodes) == agents * 8 * (64 // EPISODE_LENGTH)


@pytest.mark.long
def test_a_new_local_worker_is_sent_the_snapshots_that_the_lost_one_had():
    self_play = {"snapshot_every": ROUND, "swap_every": 1, "opponents": "uniform"}
    env = failing("segfault", "TwoPlayers", at=70)
    run = train_replay(env, layout=TWO_LOCAL, self_play=self_play, stop={"steps": 8 * ROUND})
    assert (run.summary["status"], run.summary["restarts"]) == ("finished", 1)
    assert run.metrics[-1]["roles/player/frozen_decision_us"] > 0


@pytest.mark.long
def test_workers_killed_while_idle_are_replaced_and_evaluation_keeps_its_seeds():
    def kill_workers(progress):
        if progress.env_steps == 256:
            for worker in multiprocessing.active_children():
                psutil.Process(worker.pid).kill()

    run = train_replay(
        "CartPole-v1",
        layout=ONE_CENTRAL,
        eval={"every_steps": 128, "episodes": 4, "envs": 2},
        callback=kill_workers,
    )

    assert (run.summary["env_steps"], run.summary["restarts"]) == (512, 2)
    assert "Evaluation worker 0 was killed" in (run.path / "faults.log").read_text()
    assert len({row["eval/mean_return"] for row in run.metrics}) == 1


@pytest.mark.parametrize(
    ("fault", "layout", "limit", "ending"),
    [
        ("raise", INLINE, 3, "ZeroDivisionError: planted"),
        ("raise", ONE_CENTRAL, 3, "ZeroDivisionError: planted"),
        long_variant("segfault", ONE_CENTRAL, 1, r"SIGSEGV in step \d+ of env \d\."),
        long_variant("raise", TWO_LOCAL, 3, "ZeroDivisionError: planted"),
    ],
)
def test_endless_failure_spends_the_budget_and_saves(fault, layout, limit, ending):
    env = failing(fault, victim=None, healthy_until="run/summary.json")
    with pytest.raises(OutOfRestarts, match=rf"(?s)max_restarts is {limit}.*{ending}$"):
        train_replay(
            env, run_dir="run", layout=layout, faults={"max_restarts": limit}, stop={"steps": 10**5}
        )
    summary = podrace.Run("run").summary
    assert_failed_run_was_saved(summary["env_steps"])
    assert summary["restarts"] == limit
    assert summary["env_steps"] >= 256


def test_a_resume_keeps_the_count_of_restarts_and_gets_a_new_budget(capsys):
    run = train_replay(failing("raise"), faults={"max_restarts": 1})
    (victim,) = RandomStreams(0, resumes=1).seeds("env", range(1))

    podrace.resume(run.path, env=failing("raise", victim=victim), stop={"steps": 1024})

    assert run.summary["restarts"] == 2
    assert (run.path / "faults.log").read_text().count("planted") >= 2
    assert re.search(r"(?s)Warning: restart 2\. .*Traceback.*planted", capsys.readouterr().out)


def test_an_env_that_cannot_be_made_again_also_shows_its_first_failure():
    class Licensed(Corridor):
        def __init__(self):
            super().__init__()
            if Path("lapsed").exists():
                raise PermissionError("no licence")

        def step(self, action):
            if Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size:
                Path("lapsed").touch()
                raise TimeoutError("the licence server has gone")
            return super().step(action)

    with pytest.raises(OutOfRestarts, match=r"(?s)construction.*no licence.*first.*server has"):
        train_replay(Licensed, run_dir="run")


def test_a_fault_at_start_up_is_not_restarted():
    with pytest.raises(EnvError, match="in the reset of env 5"):
        train_replay(failing("raise", phase="reset"))
    assert not list(Path().rglob("faults.log"))


@pytest.mark.long
def test_a_group_that_started_well_does_not_restart_the_worker_that_another_killed():
    victim = ENV_SEEDS[5]

    class LateFault(Corridor):
        """The worker's second group dies in its reset, after the first could ask for a step."""

        def reset(self, *, seed=None, options=None):
            if seed == victim:
                time.sleep(1)
                os._exit(3)
            return super().reset(seed=seed)

    with pytest.raises(EnvError, match="in the reset of env 5"):
        train_replay(LateFault, layout=ONE_CENTRAL)
    assert not list(Path().rglob("faults.log"))


def test_an_env_that_its_user_stopped_is_not_restarted():
    class Stopped(Corridor):
        def step(self, action):
            if Path("run/summary.json").exists():
                raise EnvStopped("It was closed.")
            return super().step(action)

    with pytest.raises(EnvStopped):
        train_replay(Stopped, run_dir="run")
    assert podrace.Run("run").summary["restarts"] == 0


def test_a_failure_counts_against_the_budget_for_one_window(monkeypatch):
    budget = RestartBudget(RestartLimit(2, window_s=60))
    for now, allowed in [(0, True), (30, True), (59, False), (61, True), (89, False), (91, True)]:
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda now=now: now)
            try:
                budget.spend(EnvError(str(now)))
            except OutOfRestarts:
                assert not allowed
    assert (budget.fetch(), budget.fetch()) == (["0", "30", "61", "91"], [])
