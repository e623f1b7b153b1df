"""An env that goes wrong is named, and what was learned until then is saved undamaged."""

import multiprocessing

import numpy as np
import pytest

import podrace
from podrace import EnvError, NonFiniteError
from tests.support import env_with, train
from tests.support.replay import replays, train_replay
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

NO_RESTARTS = {"max_restarts": 0}


def faulty(fault, **options):
    """By default, env 5 has the fault in its step 40, which is in the run's third round."""
    return env_with("Faulty", fault=fault, **{"victim": ENV_SEEDS[5]} | options)


def step_timeout_s(fault):
    return 1 if fault == "hang" else 60


@pytest.fixture(scope="module")
def weights_after_two_rounds(tmp_path_factory):
    run = train(
        faulty(None),
        tmp_path_factory.mktemp("healthy") / "run",
        callback=lambda progress: progress.env_steps == 256 and progress.stop(),
    )
    return run.summary["weights_sha256"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"In worker 1: An exception in step 40 of env 5:.*in step.*Division.*: planted"),
        ("exit", "Worker 1 exited with status 0 in step 40 of env 5"),
        ("fork and exit", "Worker 1 exited with status 3 in step 40 of env 5"),
        ("kill", "Worker 1 was killed by signal SIGKILL in step 40 of env 5.*out of memory"),
    ],
)
def test_a_failure_in_a_worker_names_the_env_and_the_step(fault, message):
    with envs_in_worker_1(faulty(fault)) as envs, pytest.raises(EnvError, match=f"(?s){message}"):
        step_times(envs, 40, action=np.zeros(1, np.float32))


@pytest.mark.parametrize(
    ("fault", "layout", "message"),
    [
        ("raise", INLINE, r"^An exception in step 40 of env 5:.*envs\.py.*planted"),
        ("sys.exit", INLINE, r"in step 40 of env 5:.*SystemExit"),
        ("hang", INLINE, "The main process hung for 1 s in step 40 of env 5"),
        ("segfault", ONE_CENTRAL, "Worker 0 was killed by signal SIGSEGV in step 40 of env 5"),
        long_variant(
            "raise", TWO_CENTRAL, r"In worker 1: An exception in step 40 of env 5:.*planted"
        ),
        long_variant(
            "hang", TWO_CENTRAL, "Worker 1 hung for 1 s in step 40 of env 5.*step_timeout_s"
        ),
        long_variant(
            "raise", TWO_LOCAL, r"In worker 1: An exception in step 40 of env 5:.*planted"
        ),
        long_variant(
            "segfault", TWO_LOCAL, "Worker 1 was killed by signal SIGSEGV in step 40 of env 5"
        ),
        long_variant("hang", TWO_LOCAL, "Worker 1 hung for 1 s in step 40 of env 5"),
    ],
)
def test_a_failing_env_is_named_and_the_run_saved(fault, layout, message):
    layout = layout | {"step_timeout_s": step_timeout_s(fault)}
    with pytest.raises(EnvError, match=f"(?s){message}"):
        train_replay(faulty(fault), run_dir="run", layout=layout, faults=NO_RESTARTS)
    assert_failed_run_was_saved(256)


@pytest.mark.long
def test_a_local_worker_outlasts_compiling_and_a_slow_learner_and_reports_its_envs_error():
    """Both take longer than the step deadline, and the env raises only after them."""
    layout = ONE_LOCAL | {"step_timeout_s": 0.5}
    message = r"(?s)In worker 0: An exception in step 40 of env 5:.*ZeroDivisionError"
    with pytest.raises(EnvError, match=message):
        train_replay(
            faulty("raise"), {"sleep_s": 1}, run_dir="run", layout=layout, faults=NO_RESTARTS
        )
    assert_failed_run_was_saved(256)


@pytest.mark.parametrize(
    ("phase", "workers"),
    [
        ("construction", 0),
        ("reset", 0),
        ("close", 0),
        ("construction", 1),
        long_variant("reset", 1),
        long_variant("close", 1),
    ],
)
def test_a_hang_in_any_phase_meets_a_deadline(phase, workers):
    setting = "step_timeout_s" if phase == "close" else "start_timeout_s"
    # On a busy machine, a worker's imports may use up the first limit.
    for limit_s in (2 if workers else 0.5, 8, 32):
        layout = {"workers": workers, setting: limit_s}
        with pytest.raises(EnvError, match=f"hung for {limit_s} s .*{setting}") as raised:
            train(faulty("hang", phase=phase, victim=None), layout=layout)
        assert not multiprocessing.active_children()
        if f"in the {phase} of env 0" in str(raised.value):
            return
    pytest.fail(str(raised.value))


@pytest.mark.parametrize("layout", [INLINE, ONE_CENTRAL])
def test_a_hang_in_the_last_close_costs_only_a_warning(layout):
    layout = layout | {"step_timeout_s": 1}
    run = train_replay(faulty("hang", phase="close"), layout=layout, rollout={"groups": 1})
    assert run.summary["status"] == "finished"
    (alarm,) = run.summary["alarms"]
    assert alarm["kind"] == "close_failed"
    assert "in the close of env 5" in alarm["message"]


def test_a_learners_exception_stops_the_workers():
    with pytest.raises(ArithmeticError, match="the learner broke"):
        train_replay("CartPole-v1", {"fails_at": 2}, layout=ONE_CENTRAL, rollout={"lag": 1})
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("fault", "step", "layout", "error", "message"),
    [
        ("nan observation", 39, INLINE, NonFiniteError, r"observation\['x'\]\[1\] is nan"),
        ("nan observation", 40, INLINE, NonFiniteError, r"observation\['x'\]\[1\] is nan"),
        long_variant("nan observation", 40, TWO_CENTRAL, NonFiniteError, r"\['x'\]\[1\] is nan"),
        ("infinite reward", 39, INLINE, NonFiniteError, "the reward is -inf"),
        ("huge reward", 39, INLINE, NonFiniteError, "gradient .* not finite after 256 env steps"),
        ("bad choice", 39, INLINE, EnvError, r"observation\['n'\] is 3, outside"),
    ],
)
def test_bad_data_is_traced_to_its_env_and_step_and_reaches_no_weight(
    fault, step, layout, error, message, weights_after_two_rounds
):
    with pytest.raises(error, match=message) as raised:
        train(faulty(fault, at=step), "run", layout=layout)

    assert f"step {step} of env 5" in str(raised.value)
    assert_failed_run_was_saved(256)
    assert podrace.Run("run").summary["weights_sha256"] == weights_after_two_rounds


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("scalar", r"has shape \(1,\), but its space says \(2,\)"),
        ("missing key", r"no entry \['n'\]"),
        ("text reward", "'high', which is not a number"),
        ("old api", "five values"),
    ],
)
def test_a_step_of_the_wrong_form_is_traced_to_its_env_and_never_learned_from(fault, message):
    with pytest.raises(EnvError, match=message) as raised:
        train_replay(faulty(fault, at=39), run_dir="run")

    assert "step 39 of env 5" in str(raised.value)
    assert_failed_run_was_saved(256)
    assert len(replays(podrace.Run("run"))["agent"]["reward"]) == 256


def test_a_diverging_optimiser_is_stopped_before_any_env_gets_a_nan():
    with pytest.raises(NonFiniteError, match=r"lower algorithm\.learning_rate"):
        train(faulty(None), "run", algorithm={"learning_rate": 1e30, "kl_limit": None})
    assert_failed_run_was_saved(0)
