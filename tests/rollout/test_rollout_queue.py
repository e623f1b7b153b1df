"""The options that trade reproducibility for speed keep every step, and keep lag bounded."""

import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import podrace
from podrace.core.seeding import RandomStreams
from podrace.runs.logs import METRICS, read_rows
from tests.support import train, wait_until
from tests.support.envs import Counter as CounterEnv
from tests.support.replay import replays, train_replay

CENTRAL = {"workers": 2, "inference": "central"}
LOCAL = {"workers": 2, "inference": "local"}
SEEDS = RandomStreams(0).seeds("env", range(8))


class Paced(CounterEnv):
    """Leaves a file for each round that it has played, so that others can wait for that."""

    number = None

    def reset(self, *, seed=None, options=None):
        if seed in SEEDS:  # The probe's is not.
            self.number = SEEDS.index(seed)
            self.steps = 0
        return super().reset(seed=seed)

    def step(self, action):
        if self.number is not None:
            self.steps += 1
            if self.steps % 16 == 0:
                self.on_round_played(self.steps // 16)
        return super().step(action)

    def on_round_played(self, rounds):
        Path(f"env {self.number} round {rounds}").touch()


def held_until_played(rounds):
    """Keep the learner at version 1 until every env has played `rounds`, and a while longer."""

    def hold(progress):
        if progress.metrics["round"] == 1:
            wait_until(lambda: len([*Path().glob(f"env * round {rounds}")]) == 8)
            time.sleep(0.25)

    return hold


def lags(run):
    replay = replays(run)["agent"]
    return replay["arrived"] - replay["version"]


def assert_no_step_is_lost_or_doubled(run):
    replay = replays(run)["agent"]
    assert len(replay["tick"]) == run.summary["env_steps"]
    for env in np.unique(replay["env"]):
        own = replay["env"] == env
        assert replay["tick"][own].tolist() == list(range(own.sum()))
    assert run.summary["lag_counts"] == {
        str(lag): n for lag, n in Counter(lags(run).tolist()).items()
    }


@pytest.mark.parametrize(
    "layout",
    [
        {},
        pytest.param(CENTRAL, marks=pytest.mark.long),
        pytest.param(LOCAL, marks=pytest.mark.long),
    ],
)
def test_after_the_timeout_workers_go_on_with_old_weights_up_to_the_limit(layout):
    rollout = {"weights_timeout_s": 0.001, "max_lag": 3}
    run = train_replay(
        Paced, rollout=rollout, layout=layout, stop={"steps": 1024}, callback=held_until_played(5)
    )

    assert lags(run).max() == 3
    assert sum(row["queue/weights_timeouts"] for row in run.metrics) > 0
    assert max(row["queue/experience_depth"] for row in run.metrics) > 1
    assert run.summary["not_reproducible_because"] == ["rollout.weights_timeout_s is set"]
    assert_no_step_is_lost_or_doubled(run)


def test_a_timeout_that_never_runs_out_changes_nothing():
    patient = train("CartPole-v1", rollout={"weights_timeout_s": 600})
    assert patient.summary["weights_sha256"] == train("CartPole-v1").summary["weights_sha256"]
    assert patient.summary["lag_counts"] == {"0": 512}


def test_the_queue_metrics_show_who_waited():
    options = {"rollout": {"lag": 1}, "layout": CENTRAL, "stop": {"steps": 128 * 6}}
    run = train_replay(Paced, {"sleep_s": 0.1}, callback=held_until_played(3), **options)
    assert max(row["queue/weights_wait_s"] for row in run.metrics) > 0.05
    assert [row.get("lag/1") for row in run.metrics] == [None, 1, 1, 1, 1, 1]
    assert all(row["time/transfer"] > 0 for row in run.metrics)


class Straggler(Paced):
    """Env 7 takes as long over a round as the learner does over two. Env 0 lets it begin."""

    def on_round_played(self, rounds):
        super().on_round_played(rounds)
        if self.number == 0:
            wait_until(Path("env 7 round 1").exists)
        if self.number == 7:
            wait_until(lambda: len(read_rows(Path("run", METRICS))) >= min(2 * rounds, 14))


@pytest.mark.parametrize("layout", [{}, pytest.param(CENTRAL, marks=pytest.mark.long)])
def test_with_first_ready_a_straggler_does_not_set_the_pace_nor_exceed_the_limit(layout):
    rollout = {"first_ready": True, "max_lag": 2}
    stop = {"steps": 10**5, "when": "round >= 14"}
    run = train_replay(Straggler, run_dir="run", rollout=rollout, layout=layout, stop=stop)

    steps = np.bincount(replays(run)["agent"]["env"])
    assert steps[0] >= 2 * steps[7] > 0
    assert lags(run).max() == 2
    assert not run.summary["reproducible"]
    assert_no_step_is_lost_or_doubled(run)


def test_a_limit_below_the_lag_is_refused():
    with pytest.raises(podrace.InputError, match="max_lag"):
        train("CartPole-v1", rollout={"first_ready": True, "lag": 3, "max_lag": 2})
