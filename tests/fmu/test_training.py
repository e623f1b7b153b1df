"""Training runs on FMUs."""

import shutil
from pathlib import Path

import pytest
import yaml

import podrace
from tests.support import ROOT, train
from tests.support.fmus import Failure, Quirk


def write_project(fmu, quirk):
    """Write a config that names its FMU and its reward function by relative paths."""
    Path("project").mkdir()
    shutil.copy(fmu, "project/model.fmu")
    Path("project/rules.py").write_text("def reward(values):\n    return -abs(values['x'])\n")
    kwargs = {"inputs": {"u": [-1, 1]}, "outputs": "x", "reward": "rules.py:reward"}
    kwargs["start"] = {"quirk": int(quirk)}
    config = {
        "env": {"id": "model.fmu", "kwargs": kwargs},
        "parameters": {"x0": {"normal": [0, 1]}},
    }
    Path("project/model.yaml").write_text(yaml.safe_dump(config))
    return "project/model.yaml"


@pytest.mark.parametrize(
    ("failure", "workers"),
    [(Failure.FATAL, 0), pytest.param(Failure.CRASH, 1, marks=pytest.mark.long)],
)
def test_a_run_reports_its_fallback_and_replaces_a_model_that_fails(fmus, failure, workers):
    first_lesson = {"value": 0, "measure": "progress", "threshold": 0.1, "episodes": 0}
    lessons = [first_lesson, {"value": int(failure)}]
    run = train(
        write_project(fmus.fmi2, Quirk.STALE),
        parameters={"fail_with": {"lessons": lessons}, "fail_at": 1.5},
        layout={"workers": workers, "inference": "central" if workers else "auto"},
        faults={"max_restarts": 100},
    )
    assert run.summary["status"] == "finished" and run.summary["restarts"] > 0
    assert ("SIGSEGV" if workers else "fatal") in (run.path / "faults.log").read_text()
    assert "fmu_fallback" in [alarm["kind"] for alarm in run.summary["alarms"]]


@pytest.mark.long
def test_workers_change_nothing_with_global_state_and_the_run_resumes_elsewhere(fmus, monkeypatch):
    config = write_project(fmus.fmi3, Quirk.GLOBAL)
    inline = train(config, metrics={"info_keys": ["gain"]})
    central = train(config, layout={"workers": 2, "inference": "central"})
    assert inline.summary["weights_sha256"] == central.summary["weights_sha256"]
    assert inline.summary["reproducible"] and inline.metrics[-1]["info/gain"] == 1

    path = inline.path.absolute()
    monkeypatch.chdir("scratch")
    changes = {"stop": {"steps": 640}, "env": {"kwargs": {"start": {"quirk": int(Quirk.STALE)}}}}
    resumed = podrace.resume(path, quiet=True, **changes)
    assert resumed.summary["env_steps"] == 640
    assert "fmu_fallback" in [alarm["kind"] for alarm in resumed.summary["alarms"]]
    assert podrace.evaluate(path, episodes=2).lengths == [20, 20]


@pytest.mark.long
def test_evaluation_beside_training_has_processes_of_its_own(fmus):
    kwargs = {"inputs": ["u"], "outputs": "x", "reward": "pid", "stop_time": 6}
    run = train({"id": str(fmus.once), "kwargs": kwargs}, eval={"every_steps": 256, "envs": 1})
    trained_in = {episode["return"] for episode in run.episodes}
    assert len(trained_in) == 8 and run.metrics[-1]["eval/mean_return"] not in trained_in


@pytest.mark.long
@pytest.mark.parametrize("learns", [True, False])
def test_the_example_is_learned_unless_the_agent_is_blind(fmus, learns):
    env = {"id": str(fmus.pendulum), "kwargs": {} if learns else {"outputs": ["mass"]}}
    changes = {"env": env, "layout": {"workers": 0}}
    run = podrace.train(ROOT / "examples/fmu/pendulum.yaml", quiet=True, **changes)
    assert run.summary["reached_target"] == learns
