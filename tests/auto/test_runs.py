"""Whole runs with no settings for the learner."""

import threading

import pytest
import yaml

import podrace
from podrace.training import loop, waiting
from tests.support import env_with
from tests.support.hidden import Recall

RECALL = "tests.support.hidden:Recall"
HERE = {"layout": {"workers": 0}, "quiet": True}
TARGET = {"stop": {"mean_return": 0.95}}


@pytest.fixture(scope="module")
def recalled(tmp_path_factory):
    return podrace.train(RECALL, run_dir=tmp_path_factory.mktemp("auto") / "run", **TARGET, **HERE)


def test_memory_is_added_for_a_reason_and_the_policy_needs_no_state(recalled):
    summary = recalled.summary
    (change,) = summary["learning"]["changes"]
    assert (change["cause"], summary["learning"]["state"]) == ("hidden_state", "solved")
    assert summary["reached_target"]
    assert summary["reproducible"]
    assert summary["best"]["env_steps"] == summary["env_steps"]

    policy, env, total = podrace.load(recalled), Recall(), 0
    for seed in range(10):
        (obs, _), done = env.reset(seed=seed), False
        policy.reset()
        while not done:
            obs, reward, done, _, _ = env.step(policy.act(obs))
            total += reward
    assert total > 9
    assert podrace.evaluate(recalled).mean_return > 0.9
    assert podrace.evaluate(recalled, checkpoint=change["env_steps"]).mean_return < 0.6

    page = (recalled.path / "report.html").read_text("utf-8")
    assert page.index("Solved: ") < page.index("Starting again") < page.index("Where the time")
    assert '"name":"target 0.95"' in page


def test_the_config_repeats_the_run_with_its_change(recalled):
    config = recalled.path / "config.yaml"
    assert yaml.safe_load(config.read_text())["network"]["frame_stack"] == 1
    again = podrace.train(config, quiet=True)
    assert again.summary["weights_sha256"] == recalled.summary["weights_sha256"]


def test_a_run_that_dies_at_the_change_resumes_into_it(recalled, monkeypatch):
    run = loop.TrainingLoop.run

    def die_after(self):
        run(self)
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(loop.TrainingLoop, "run", die_after)
        podrace.train(RECALL, run_dir="run", **TARGET, **HERE)
    resumed = podrace.resume("run", quiet=True)
    assert resumed.summary["weights_sha256"] == recalled.summary["weights_sha256"]
    longer = podrace.resume(
        "run", stop={"mean_return": None, "steps": resumed.summary["env_steps"] + 1}
    )
    assert longer.summary["learning"]["changes"] == recalled.summary["learning"]["changes"]


def test_a_setting_given_on_a_resume_outlasts_a_change():
    podrace.train(RECALL, run_dir="run", stop={"steps": 1024}, **HERE)
    stop = {"steps": None, "mean_return": 0.95}
    run = podrace.resume("run", algorithm={"epochs": 5}, stop=stop, quiet=True)
    (change,) = run.summary["learning"]["changes"]
    assert change["settings"]["algorithm"]["epochs"] == 5


def test_without_changes_the_same_run_stalls_names_a_cause_and_stops(monkeypatch):
    monkeypatch.setattr("podrace.diagnosis.verdict._PATIENCE_UPDATES", 12)
    summary = podrace.train(RECALL, auto={"adapt": False}, **TARGET, **HERE).summary
    assert summary["stop_reason"] == "the return has stopped improving"
    assert not summary["reached_target"]
    assert summary["learning"]["state"] == "stalled"
    assert 12 * 1024 <= summary["learning"]["first_stall"] < summary["env_steps"]
    assert "Try --" in summary["learning"]["text"]


def test_with_nothing_given_it_stops_when_the_envs_own_threshold_is_confirmed():
    run = podrace.train("CartPole-v1", **HERE)
    assert run.summary["stop_reason"] == "the task is solved"
    assert run.metrics[-1]["deployed/episodes"] >= 20
    assert run.summary["mean_return"] < 475 < podrace.evaluate(run).mean_return + 25
    steps = run.summary["env_steps"] + 2000
    assert podrace.resume(run, stop={"steps": steps}, quiet=True).summary["env_steps"] >= steps


@pytest.mark.long
def test_a_window_keeps_its_meaning():
    run = podrace.train("CartPole-v1", stop={"mean_return": 100, "window": 30}, **HERE)
    assert run.metrics[-2]["mean_return"] < 100 <= run.metrics[-1]["mean_return"]
    assert not any("deployed/episodes" in row for row in run.metrics)


def test_a_deterministic_policy_that_is_much_worse_is_warned_of():
    run = podrace.train("tests.support.hidden:Alternate", stop={"steps": 3000}, **HERE)
    (alarm,) = run.summary["alarms"]
    assert alarm["kind"] == "deterministic_worse"
    assert "averages 0," in alarm["message"]


@pytest.mark.long
def test_weights_of_a_chosen_learner_can_start_another_run():
    first = podrace.train("Pendulum-v1", stop={"steps": 128}, **HERE)
    for settings in ({}, {"algorithm": {"gamma": 0.9}}):
        run = podrace.train("Pendulum-v1", init_from=first, stop={"steps": 128}, **settings, **HERE)
        assert (
            yaml.safe_load((run.path / "config.yaml").read_text())["algorithm"]["name"]
            == "fast_sac"
        )


@pytest.mark.long
def test_a_flat_return_brings_a_replay_learner():
    run = podrace.train(env_with("Corridor"), stop={"steps": 30_000}, **HERE)
    (change,) = run.summary["learning"]["changes"]
    assert (change["cause"], change["settings"]["algorithm"]["name"]) == ("no_signal", "dqn")
    epsilons = [row["learn/epsilon"] for row in run.metrics if "learn/epsilon" in row]
    assert epsilons[0] > 0.5 > epsilons[-1]


def test_a_run_that_ends_before_any_check_still_has_a_best_checkpoint():
    run = podrace.train("CartPole-v1", callback=lambda progress: progress.stop(), **HERE)
    assert (run.summary["best"]["statistic"], run.summary["alarms"]) == ("mean_return", [])
    assert podrace.load(run, checkpoint="best").act([0, 0, 0, 0]) in (0, 1)


def test_a_slow_round_shows_signs_of_life(monkeypatch):
    monkeypatch.setattr(waiting, "_FIRST_NOTE_S", 0.02)
    notes, noted = [], threading.Event()
    ticker = waiting.RoundTicker(lambda text: (notes.append(text), noted.set()), expected_s=600)
    ticker.begin_round(1)
    assert noted.wait(60)
    ticker.close()
    assert notes[0].startswith("Round 1 is under way")
    assert notes[0].endswith("of about 10:00.")
