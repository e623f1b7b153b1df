"""The trainer's transitions against the counting env's own log, through real processes."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import podrace
from podrace.core.seeding import RandomStreams
from tests.support.counting import CHOICES
from tests.support.replay import replays, train_replay

ENVS, LENGTH, ROUNDS = 6, 8, 14


def counting_run(layout, lag=0, **algorithm):
    Path("logs").mkdir()
    return train_replay(
        {"id": "tests.support.counting:Counting", "kwargs": {"log_dir": "logs"}},
        algorithm,
        rollout={"envs": ENVS, "length": LENGTH, "groups": 2, "lag": lag},
        stop={"steps": ENVS * LENGTH * ROUNDS},
        layout=layout,
    )


def env_logs():
    seeds = RandomStreams(0).seeds("env", range(ENVS))
    return [json.loads(Path("logs", f"{seed}.json").read_text()) for seed in seeds]


INLINE = {"workers": 0}
CENTRAL = {"workers": 3, "inference": "central"}
LOCAL = {"workers": 2, "inference": "local"}


@pytest.mark.parametrize(
    ("layout", "lag"), [(INLINE, 0), (CENTRAL, 1), pytest.param(LOCAL, 2, marks=pytest.mark.long)]
)
def test_learners_get_each_transition_once_complete_and_in_order(layout, lag):
    run = counting_run(layout, lag)

    replay_by_role = replays(run)
    assert list(replay_by_role) == ["fast", "slow", "late"]
    for role, replay in replay_by_role.items():
        # Within a round: env, slot, time. A transition arrives in the round in which it closes.
        expected = sorted(
            (
                (row["next"][3] - 1) // LENGTH,
                env,
                row["obs"][1],
                row["obs"][3],
                row["obs"],
                row["action"],
                row["reward"],
                row["next"],
                row["ending"],
            )
            for env, log in enumerate(env_logs())
            for row in log["transitions"]
            if row["role"] == role
        )
        ending = np.select(
            [replay["terminated"], replay["truncated"]], ["terminated", "truncated"], None
        )
        columns = [replay[name] for name in ("arrived", "env", "slot", "tick", "obs")]
        columns += [replay["action"][:, 0], replay["reward"], replay["next"], ending]
        assert list(zip(*(column.tolist() for column in columns), strict=True)) == expected
        assert (replay["version"] == np.maximum(0, replay["tick"] // LENGTH - lag)).all()

    episodes = Counter(
        (row["env"], row["role"], row["return"], row["length"]) for row in run.episodes
    )
    assert episodes == Counter(
        (env, *episode) for env, log in enumerate(env_logs()) for episode in log["episodes"]
    )
    # The env really produced each of the hard cases.
    fast, slow, late = replay_by_role.values()
    assert fast["terminated"].any()
    assert fast["truncated"].any()
    assert len(fast["tick"]) > 7 * len(slow["tick"])
    assert (late["arrived"] - late["tick"] // LENGTH).min() >= 3
    assert run.summary["roles"]["late"]["transitions"] == len(late["tick"]) == 3 * ENVS


@pytest.mark.parametrize(
    ("layout", "lag"),
    [
        (INLINE, 2),
        pytest.param(CENTRAL, 0, marks=pytest.mark.long),
        pytest.param(LOCAL, 1, marks=pytest.mark.long),
    ],
)
def test_round_r_acts_with_the_version_from_round_r_minus_one_minus_lag(layout, lag):
    counting_run(layout, lag, signs=True, sleep_s=0.01)

    played = {
        (row["obs"][3] // LENGTH, row["action"])
        for log in env_logs()
        for row in log["transitions"]
        if row["role"] == "fast"
    }
    assert played == {(number, max(0, number - lag) % CHOICES) for number in range(ROUNDS)}


def test_a_learners_replay_and_settings_survive_a_resume():
    run = counting_run(INLINE, sleep_s="1e-3")
    before = replays(run)

    podrace.resume(run.path, stop={"steps": ENVS * LENGTH * (ROUNDS + 2)}, quiet=True)

    after = replays(run)
    kept = len(before["fast"]["reward"])
    assert len(after["fast"]["reward"]) == run.metrics[-1]["learn/replay_size"] > kept
    np.testing.assert_array_equal(after["fast"]["obs"][:kept], before["fast"]["obs"])
    np.testing.assert_array_equal(after["late"]["obs"], before["late"]["obs"])
    assert not set(after["fast"]["obs"][kept:, 0]) & set(before["fast"]["obs"][:, 0])
    assert podrace.load(run.path, role="late").act(np.zeros(4)) in range(CHOICES)
    with pytest.raises(podrace.InputError, match="fast, slow, late"):
        podrace.load(run.path)
    with pytest.raises(podrace.InputError, match="without a critic"):
        podrace.load(run.path, role="fast").value(np.zeros(4))


def test_a_users_algorithm_has_its_settings_checked():
    with pytest.raises(podrace.InputError, match="Did you mean 'sleep_s'"):
        counting_run(INLINE, sleep=1)
