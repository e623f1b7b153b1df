"""An env that goes wrong is named, and what was learned until then is kept clean."""

import multiprocessing
import re

import numpy as np
import pytest

import podrace
from podrace.core.seeding import RandomStreams
from podrace.runs.checkpoints import CheckpointManager
from tests.support import env_with, train
from tests.support.replay import train_replay

ENV_5 = RandomStreams(0).seeds("env", range(8))[5]
CENTRAL = {"workers": 2, "inference": "central"}
LOCAL = {"workers": 2, "inference": "local"}


def faulty(fault, **options):
    return env_with("Faulty", fault=fault, **{"victim": ENV_5} | options)


def assert_saved_clean(env_steps):
    run = podrace.Run("run")
    assert (run.summary["status"], run.summary["env_steps"]) == ("failed", env_steps)
    checkpoint, _ = CheckpointManager(run.path).get("latest")
    assert checkpoint.env_steps == env_steps
    for arrays in checkpoint.roles["agent"].state:
        assert all(np.isfinite(values).all() for values in arrays.values())
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("fault", "layout", "message"),
    [
        (
            "raise",
            CENTRAL,
            r"In worker 1: An exception in step 40 of env 5:.*in step.*ZeroDivisionError: planted",
        ),
        ("raise", LOCAL, r"In worker 1: An exception in step 40 of env 5:.*ZeroDivisionError"),
        ("raise", {"workers": 0}, r"^An exception in step 40 of env 5:.*envs\.py.*planted"),
        ("sys.exit", {"workers": 0}, r"in step 40 of env 5:.*SystemExit"),
        ("segfault", CENTRAL, "Worker 1 was killed by signal SIGSEGV in step 40 of env 5"),
        ("segfault", LOCAL, "Worker 1 was killed by signal SIGSEGV in step 40 of env 5"),
        ("exit", CENTRAL, "Worker 1 exited with status 0 in step 40 of env 5"),
        ("fork and exit", CENTRAL, "Worker 1 exited with status 3 in step 40 of env 5"),
        ("kill", CENTRAL, "Worker 1 was killed by signal SIGKILL in step 40 of env 5"),
        ("hang", CENTRAL, "Worker 1 hung for 1.5 s in step 40 of env 5.*step_timeout_s"),
        ("hang", LOCAL, "Worker 1 hung for 1.5 s in step 40 of env 5"),
        ("hang", {"workers": 0}, "The main process hung for 1.5 s in step 40 of env 5"),
    ],
)
def test_a_failing_env_is_named_and_the_run_saved(fault, layout, message):
    with pytest.raises(podrace.EnvError, match=re.compile(message, re.DOTALL)):
        train(
            faulty(fault),
            "run",
            layout=layout | {"step_timeout_s": 1.5 if fault == "hang" else 60},
            faults={"max_restarts": 0},
        )
    assert_saved_clean(256)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("phase", ["construction", "reset", "close"])
def test_a_hang_in_any_phase_meets_a_deadline(phase, workers):
    setting = "step_timeout_s" if phase == "close" else "start_timeout_s"
    for limit_s in (2 if workers else 1, 8, 32):  # On a busy machine, imports may use up the first.
        layout = {"workers": workers, setting: limit_s}
        with pytest.raises(podrace.EnvError, match=f"hung for {limit_s} s .*{setting}") as raised:
            train(faulty("hang", phase=phase, victim=None), layout=layout)
        assert not multiprocessing.active_children()
        if f"in the {phase} of env 0" in str(raised.value):
            return
    pytest.fail(str(raised.value))


@pytest.mark.parametrize("layout", [{"workers": 0}, CENTRAL])
def test_a_hang_in_the_last_close_costs_only_a_warning(layout):
    summary = train(faulty("hang", phase="close"), layout=layout | {"step_timeout_s": 1}).summary
    assert summary["status"] == "finished"
    assert [alarm["kind"] for alarm in summary["alarms"]] == ["close_failed"]
    assert "in the close of env 5" in summary["alarms"][0]["message"]


def test_compiling_and_a_slow_learner_do_not_trip_the_step_deadline():
    run = train_replay(
        "CartPole-v1", {"sleep_s": 1}, layout=LOCAL | {"step_timeout_s": 0.5}, stop={"steps": 256}
    )
    assert run.summary["status"] == "finished"


def test_a_learners_exception_stops_the_actors():
    with pytest.raises(ArithmeticError, match="the learner broke"):
        train_replay("CartPole-v1", {"fails_at": 2}, layout=CENTRAL, rollout={"lag": 1})
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("fault", "at", "layout", "error", "message"),
    [
        ("nan observation", 39, {}, podrace.NonFiniteError, r"observation\['x'\]\[1\] is nan"),
        ("nan observation", 40, CENTRAL, podrace.NonFiniteError, r"observation\['x'\]\[1\] is nan"),
        ("infinite reward", 39, {}, podrace.NonFiniteError, "the reward is -inf"),
        (
            "huge reward",
            39,
            {},
            podrace.NonFiniteError,
            "gradient .* not finite after 256 env steps",
        ),
        ("bad choice", 39, {}, podrace.EnvError, r"observation\['n'\] is 3, outside"),
        ("scalar", 39, {}, podrace.EnvError, r"has shape \(1,\), but its space says \(2,\)"),
        ("missing key", 39, {}, podrace.EnvError, r"no entry \['n'\]"),
        ("text reward", 39, {}, podrace.EnvError, "'high', which is not a number"),
        ("old api", 39, {}, podrace.EnvError, "five values"),
    ],
)
def test_bad_data_is_traced_to_its_env_and_step_and_reaches_no_weight(
    fault, at, layout, error, message
):
    with pytest.raises(error, match=message) as raised:
        train(faulty(fault, at=at), "run", layout=layout)

    assert f"step {at} of env 5" in str(raised.value)
    assert_saved_clean(256)
    healthy = train(faulty(None), callback=lambda p: p.env_steps == 256 and p.stop())
    assert podrace.Run("run").summary["weights_sha256"] == healthy.summary["weights_sha256"]


def test_a_diverging_optimiser_is_stopped_before_any_env_gets_a_nan():
    with pytest.raises(podrace.NonFiniteError, match=r"lower algorithm\.learning_rate"):
        train(faulty(None), "run", algorithm={"learning_rate": 1e30, "kl_limit": None})
    assert_saved_clean(0)
