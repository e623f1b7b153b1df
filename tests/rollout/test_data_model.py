"""The trainer's transitions against the counting env's own ledger, through real processes."""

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
    Path("ledger").mkdir()
    return train_replay(
        {"id": "tests.support.counting:Counting", "kwargs": {"ledger": "ledger"}},
        algorithm,
        rollout={"envs": ENVS, "length": LENGTH, "groups": 2, "lag": lag},
        stop={"steps": ENVS * LENGTH * ROUNDS},
        layout=layout,
    )


def ledgers():
    seeds = RandomStreams(0).seeds("env", range(ENVS))
    return [json.loads(Path("ledger", f"{seed}.json").read_text()) for seed in seeds]


LAYOUTS = [
    {"workers": 0},
    {"workers": 3, "inference": "central"},
    {"workers": 2, "inference": "local"},
]


@pytest.mark.parametrize(("layout", "lag"), [*zip(LAYOUTS, [0, 1, 2], strict=True)])
def test_learners_get_each_transition_once_whole_and_in_order(layout, lag):
    run = counting_run(layout, lag)

    found = replays(run)
    assert list(found) == ["fast", "slow", "late"]
    for role, replay in found.items():
        # Within a round: env, slot, time. A transition arrives in the round in which it closes.
        expected = sorted(
            (
                (t["next"][3] - 1) // LENGTH,
                env,
                t["obs"][1],
                t["obs"][3],
                t["obs"],
                t["action"],
                t["reward"],
                t["next"],
                t["ending"],
            )
            for env, ledger in enumerate(ledgers())
            for t in ledger["transitions"]
            if t["role"] == role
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
        (env, *episode) for env, ledger in enumerate(ledgers()) for episode in ledger["episodes"]
    )
    # The env really produced each of the hard cases.
    fast, slow, late = found.values()
    assert fast["terminated"].any()
    assert fast["truncated"].any()
    assert len(fast["tick"]) > 7 * len(slow["tick"])
    assert (late["arrived"] - late["tick"] // LENGTH).min() >= 3
    assert run.summary["roles"]["late"]["transitions"] == len(late["tick"]) == 3 * ENVS


@pytest.mark.parametrize(("layout", "lag"), [*zip(LAYOUTS, [2, 0, 1], strict=True)])
def test_round_r_acts_with_the_version_from_round_r_minus_one_minus_lag(layout, lag):
    counting_run(layout, lag, signs=True, sleep_s=0.01)

    played = {
        (t["obs"][3] // LENGTH, t["action"])
        for ledger in ledgers()
        for t in ledger["transitions"]
        if t["role"] == "fast"
    }
    assert played == {(r, max(0, r - lag) % CHOICES) for r in range(ROUNDS)}


def test_a_learners_replay_and_settings_survive_a_resume():
    run = counting_run({"workers": 0}, sleep_s="1e-3")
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
        counting_run({"workers": 0}, sleep=1)
