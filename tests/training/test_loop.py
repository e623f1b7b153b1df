"""The real training loop, mostly over a fake round runner."""

import os
import shlex
import signal
import sys
import threading
from pathlib import Path
from unittest import mock

import pytest

import podrace
from podrace.core.interrupts import Interrupted
from podrace.training.learner_group import LearnerGroup
from tests.support import settings, train
from tests.support.envs import Corridor
from tests.training.fake_runner import FakeRunner, fake_rounds

ROUND = 128


def checkpoint_names(folder="run"):
    return sorted(file.stem for file in Path(folder).glob("checkpoints/*.safetensors"))


def status_and_steps(folder="run"):
    summary = podrace.Run(folder).summary
    return summary["status"], summary["env_steps"]


def test_round_summaries_are_enough_for_logs_evaluation_checkpoints_and_a_resume():
    with fake_rounds() as runners:
        run = train(Corridor, "run", eval={"every_steps": 300}, checkpoint={"every_steps": 256})
        assert checkpoint_names() == ["best-000000000512", "step-000000000256", "step-000000000512"]
        podrace.resume("run", stop={"steps": 640}, metrics={"report": True}, quiet=True)

    assert [row["env_steps"] for row in run.metrics] == [128, 256, 384, 512, 640]
    assert [row["learn/updates"] for row in run.metrics] == [1, 2, 3, 4, 5]
    assert [row["env_steps"] for row in run.metrics if "eval/mean_return" in row] == [384, 512, 640]
    assert [row["episode"] for row in run.episodes] == list(range(40))
    assert (run.summary["mean_return"], run.summary["transitions"]) == (16, 640)
    assert (run.path / "report.html").exists()
    assert [runner.closed for runner in runners] == [True, True]


def test_a_signal_during_an_update_waits_until_the_round_is_counted_and_logged():
    class SignalsInUpdate(FakeRunner):
        def update(self):
            signal.raise_signal(signal.SIGINT)

    with fake_rounds(SignalsInUpdate), pytest.raises(KeyboardInterrupt):
        train(Corridor, "run")

    assert status_and_steps() == ("interrupted", ROUND)
    assert len(podrace.Run("run").episodes) == podrace.Run("run").summary["episodes"] == 8
    assert checkpoint_names() == ["step-000000000128"]


def test_a_signal_while_the_real_runner_waits_for_envs_does_not_wait_for_the_round():
    class SignalsInSecondRound(Corridor):
        armed = False

        def step(self, action):
            if self.armed:
                SignalsInSecondRound.armed = False
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    def arm(progress):
        SignalsInSecondRound.armed = True

    with pytest.raises(KeyboardInterrupt):
        train(SignalsInSecondRound, "run", callback=arm)
    assert status_and_steps() == ("interrupted", ROUND)


def test_an_update_that_fails_halfway_is_not_saved():
    class FailsInUpdate(FakeRunner):
        def update(self):
            self.can_save = False
            raise RuntimeError("out of memory")

    with fake_rounds(FailsInUpdate) as runners, pytest.raises(RuntimeError):
        train(Corridor, "run")

    summary = podrace.Run("run").summary
    assert (summary["status"], summary["stop_reason"]) == ("failed", "out of memory")
    assert summary["weights_sha256"] is None
    assert checkpoint_names() == []
    assert runners[0].closed


@pytest.mark.parametrize(("error", "saved"), [(podrace.NonFiniteError, True), (MemoryError, False)])
def test_the_real_runner_can_be_saved_only_after_an_error_that_leaves_learners_clean(error, saved):
    with mock.patch.object(LearnerGroup, "learn", side_effect=error), pytest.raises(error):
        train(Corridor, "run")
    assert checkpoint_names() == (["step-000000000000"] if saved else [])


def test_a_round_that_was_learned_from_but_not_counted_is_not_saved():
    class SecondSignalAfterUpdate(FakeRunner):
        def run_round(self):
            super().run_round()
            raise Interrupted(signal.SIGINT)

    with fake_rounds(SecondSignalAfterUpdate), pytest.raises(KeyboardInterrupt):
        train(Corridor, "run")
    assert checkpoint_names() == []


def test_another_thread_can_save_a_run_whose_env_is_stuck():
    at_exit = []

    class Stuck(FakeRunner):
        def update(self):
            if self.clock.version == 1:
                watchdog = threading.Thread(target=self.context.on_hang, args=["it hung"])
                watchdog.start()
                watchdog.join()
                at_exit.append((status_and_steps(), checkpoint_names()))

    with fake_rounds(Stuck):
        train(Corridor, "run")
    assert at_exit == [(("failed", ROUND), ["best-000000000128", "step-000000000128"])]


def test_a_role_that_meets_its_own_rule_stops_learning_and_ends_the_run():
    with fake_rounds() as runners:
        run = train(Corridor, roles={"agent": {"stop": "episodes >= 16"}})
    assert runners[0].finished_roles == {"agent"}
    assert (run.summary["env_steps"], run.summary["reached_target"]) == (2 * ROUND, True)
    assert run.summary["stop_reason"] == "every role's own stop rule"


@fake_rounds()
def test_a_callback_can_log_save_and_stop():
    def callback(progress):
        progress.log("double", 2 * progress.env_steps)
        if progress.env_steps == ROUND:
            progress.save()
        else:
            progress.stop()

    run = train(Corridor, "run", callback=callback)

    assert [row["user/double"] for row in run.metrics] == [256, 512]
    assert "rule-000000000128" in checkpoint_names()
    assert run.summary["status"] == "finished"


@fake_rounds()
def test_an_exception_in_a_callback_is_raised_after_saving():
    with pytest.raises(ZeroDivisionError):
        train(Corridor, "run", callback=lambda progress: 1 / 0)
    assert status_and_steps() == ("failed", ROUND)
    assert "step-000000000128" in checkpoint_names()


@fake_rounds()
def test_a_signal_whose_exception_is_swallowed_still_stops_the_run():
    def swallow(progress):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            return

    with pytest.raises(KeyboardInterrupt):
        train(Corridor, "run", callback=swallow)
    assert status_and_steps() == ("interrupted", ROUND)


@fake_rounds()
def test_the_hint_to_resume_can_be_pasted(capsys):
    def interrupt(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        podrace.train(Corridor, run_dir="it's $mine", callback=interrupt, **settings())
    hint = capsys.readouterr().out.partition("Continue with: ")[2]
    assert shlex.split(hint) == ["podrace", "resume", str(Path("it's $mine").absolute())]


@fake_rounds()
def test_a_run_goes_on_when_nothing_reads_its_output(monkeypatch):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end, "w") as broken_pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", broken_pipe)
        run = podrace.train(Corridor, **settings())
    assert run.summary["status"] == "finished"
