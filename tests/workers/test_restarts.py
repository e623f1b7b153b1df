"""A failed env or worker is made anew, and the learner gets only steps that really happened."""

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
from tests.support.envs import Corridor
from tests.support.mortal import EPISODE, MORTAL, life_of
from tests.support.replay import replays, train_replay
from tests.workers.test_faults import CENTRAL, ENV_5, LOCAL, assert_saved_clean

LIFE, STEPS, EPISODES, LEVEL = range(4)
ROUND = 128
ONE_CENTRAL = {"workers": 1, "inference": "central"}
FIRST_LESSON = {"value": 1, "measure": "progress", "threshold": 0.1, "episodes": 0}
LESSONS = {"level": {"lessons": [FIRST_LESSON, {"value": 2}]}}


def mortal(fault, kind="Mortal", **options):
    return {"id": f"{MORTAL}:{kind}", "kwargs": {"fault": fault, "victim": ENV_5} | options}


def assert_true_steps(run, restarted, agents=1):
    """Return the replay, and which of its rows come from envs that were made anew."""
    (replay,) = replays(run).values()
    obs, following, env, slot = (replay[name] for name in ("obs", "next", "env", "slot"))
    assert len(obs) == agents * run.summary["env_steps"] >= agents * 512
    assert (following[:, : STEPS + 1] == obs[:, : STEPS + 1] + [[0, 1]]).all()
    assert (replay["reward"] == following[:, STEPS]).all()
    assert (replay["action"][:, 0] == replay["version"]).all()

    lives = obs[:, LIFE].astype(int)
    for life in set(lives):  # Each counts up from 0, with no step lost or played twice.
        steps = obs[(lives == life) & (slot == 0), STEPS]
        assert steps.tolist() == list(range(len(steps)))
    anew = ~np.isin(lives, [*map(life_of, RandomStreams(0).seeds("env", range(8)))])
    assert set(env[anew]) == set(restarted)
    for number in restarted:
        own = env == number
        old = own & ~anew
        ended = replay["terminated"][old][replay["tick"][old].argmax()]
        assert replay["tick"][own & anew].min() + ended > replay["next_tick"][old].max()
    assert not multiprocessing.active_children()
    return replay, anew


@pytest.mark.parametrize(
    ("env", "layout", "restarted", "reason"),
    [
        (mortal("raise"), {}, [5], "in step 40 of env 5:.*envs.py.*ZeroDivisionError: planted"),
        (mortal("sys.exit"), {}, [5], "SystemExit"),
        (mortal("nan"), {}, [5], "step 40 of env 5: the reward is nan"),
        (mortal("raise", "OwnBatch"), {}, [5], "planted"),
        (mortal("raise"), ONE_CENTRAL, [5], "in step 40 of env 5:.*planted"),
        (mortal("raise", dies_closing=True), ONE_CENTRAL, range(8), "7 in the close.*planted"),
        (mortal("segfault"), CENTRAL, range(4, 8), "Worker 1 was killed by signal SIGSEGV"),
        (mortal("hang"), ONE_CENTRAL, range(8), "Worker 0 hung for 3 s in step 40 of env 5"),
        (mortal("exit"), LOCAL | {"workers": 1}, range(8), "Worker 0 exited with status 0"),
        pytest.param(mortal("raise"), LOCAL, [5], "env 5:.*planted", marks=pytest.mark.long),
        pytest.param(mortal("hang"), LOCAL, range(4, 8), "Worker 1 hung", marks=pytest.mark.long),
    ],
)
def test_what_failed_is_made_anew_with_the_current_lesson(env, layout, restarted, reason):
    run = train_replay(
        env,
        {"signs": True},
        layout=layout | {"step_timeout_s": 3 if env["kwargs"]["fault"] == "hang" else 60},
        faults={"non_finite": "restart"},
        parameters=LESSONS,
    )

    replay, anew = assert_true_steps(run, restarted)
    assert (replay["obs"][anew, LEVEL] == 2).all()
    assert (run.summary["restarts"], run.metrics[-1]["restarts"]) == (1, 1)
    assert "an env was restarted" in run.summary["not_reproducible_because"]
    assert re.search(reason, (run.path / "faults.log").read_text(), re.DOTALL)
    assert {episode["length"] for episode in run.episodes} <= {EPISODE}


@pytest.mark.parametrize("fault", ["raise", "nan"])
def test_a_vector_env_is_made_anew_whole(fault):
    faults = {"non_finite": "restart"}
    run = train_replay(mortal(fault, "pair"), {"signs": True}, faults=faults)
    assert_true_steps(run, [4, 5])
    assert run.summary["restarts"] == 1


@pytest.mark.parametrize(
    "env",
    [
        mortal("raise", "Duel"),
        mortal("nan", "Duel", at=5 * EPISODE),
    ],
)
def test_a_game_that_fails_costs_the_others_nothing(env):
    options = {"faults": {"non_finite": "restart"}, "teams": {"both": ["player_0", "player_1"]}}
    run = train_replay(env, {"signs": True}, **options)
    assert_true_steps(run, [5], agents=2)
    assert {episode["length"] for episode in run.episodes} == {EPISODE}


@pytest.mark.parametrize(("kind", "agents"), [("Mortal", 1), ("Duel", 2)])
def test_a_reset_that_raises_costs_the_episode_before_it_nothing(kind, agents):
    options = {"teams": {"both": ["player_0", "player_1"]}} if agents > 1 else {}
    run = train_replay(mortal("raise", kind, phase="later reset"), {"signs": True}, **options)

    replay, anew = assert_true_steps(run, [5], agents)
    old = (replay["env"] == 5) & ~anew
    assert (old.sum(), replay["terminated"][old].sum()) == (agents * EPISODE, agents)
    assert (run.summary["env_steps"], run.summary["restarts"]) == (512, 1)
    assert len(run.episodes) == agents * 8 * (64 // EPISODE)


@pytest.mark.long
def test_a_new_local_worker_is_sent_the_snapshots_that_its_forerunner_had():
    self_play = {"snapshot_every": ROUND, "swap_every": 1, "opponents": "uniform"}
    env = mortal("segfault", "Duel", at=70)
    run = train_replay(env, layout=LOCAL, self_play=self_play, stop={"steps": 8 * ROUND})
    assert (run.summary["status"], run.summary["restarts"]) == ("finished", 1)
    assert run.metrics[-1]["roles/player/frozen_decision_us"] > 0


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
    ("fault", "layout", "ending"),
    [
        ("raise", {"workers": 0}, "ZeroDivisionError: planted"),
        ("raise", ONE_CENTRAL, "ZeroDivisionError: planted"),
        ("segfault", ONE_CENTRAL, r"SIGSEGV in step \d+ of env \d\."),
        pytest.param("raise", LOCAL, "ZeroDivisionError: planted", marks=pytest.mark.long),
    ],
)
def test_endless_failure_spends_the_budget_and_saves(fault, layout, ending):
    env = mortal(fault, victim=None, only_with="run/summary.json")
    limit = 1 if fault == "segfault" else 3
    with pytest.raises(OutOfRestarts, match=rf"(?s)max_restarts is {limit}.*{ending}$"):
        train_replay(
            env, run_dir="run", layout=layout, faults={"max_restarts": limit}, stop={"steps": 10**5}
        )
    summary = podrace.Run("run").summary
    assert_saved_clean(summary["env_steps"])
    assert (summary["restarts"], summary["env_steps"] >= 256) == (limit, True)


def test_the_count_outlives_a_resume_and_the_budget_does_not(capsys):
    run = train_replay(mortal("raise"), faults={"max_restarts": 1})
    (victim,) = RandomStreams(0, incarnation=1).seeds("env", range(1))

    podrace.resume(run.path, env=mortal("raise", victim=victim), stop={"steps": 1024})

    assert run.summary["restarts"] == 2
    assert (run.path / "faults.log").read_text().count("planted") >= 2
    assert re.search(r"(?s)Warning: restart 2\. .*Traceback.*planted", capsys.readouterr().out)


def test_an_env_that_cannot_be_made_again_shows_the_failure_that_began_it():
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
    with pytest.raises(podrace.EnvError, match="in the reset of env 5"):
        train_replay(mortal("raise", phase="reset"))
    assert not list(Path().rglob("faults.log"))


def test_a_group_that_started_well_does_not_restart_the_worker_that_another_killed():
    class LateFault(Corridor):
        """The worker's second group dies in its reset, after time for the first to ask a step."""

        def reset(self, *, seed=None, options=None):
            if seed == ENV_5:
                time.sleep(1)
                os._exit(3)
            return super().reset(seed=seed)

    with pytest.raises(podrace.EnvError, match="in the reset of env 5"):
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
