"""What `check`, `eval` and `resume` make of an FMU and of a run on it."""

import json
import shutil
from types import SimpleNamespace

import pytest
import yaml
from typer.testing import CliRunner

import podrace
from podrace.cli.main import app
from podrace.cli.reports import describe_evaluation, evaluation_data
from podrace.config.stored import stored_env
from podrace.core.errors import InputError
from tests.support import train
from tests.support.fmus import Failure, Quirk, altered

WIRING = {"inputs": {"u": [-1, 1]}, "outputs": "x", "reward": "x"}
TANK = WIRING | {
    "start": {"quirk": int(Quirk.EULER_TANK), "x0": 9, "gain": 0},
    "solver_step": 0.1,
    "control_period": 20,
    "stop_time": 20,
}
"""Its return is its level at time 20. That is exactly 4, and 3 after one Euler step."""


def test_check_counts_the_episodes_that_end_in_a_failure(fmus, tmp_path):
    kwargs = WIRING | {"on_error": "end", "start": {"fail_with": int(Failure.ERROR)}}
    config = {
        "env": {"id": str(fmus.fmi2), "kwargs": kwargs},
        "layout": {"workers": 0},
        "parameters": {"fail_at": 0.4},
    }
    (tmp_path / "model.yaml").write_text(yaml.safe_dump(config))
    printed = CliRunner().invoke(app, ["check", "model.yaml", "--steps", "20", "--json"])
    report = json.loads(printed.stdout)
    assert (report["episodes"], report["solver_failures"]) == (4, 4)
    assert "4 of 4 episodes ended because the solver failed" in report["notes"][0]


@pytest.mark.long
def test_eval_counts_the_episodes_that_end_in_a_failure(fmus):
    kwargs = WIRING | {"on_discard": "end", "start": {"fail_with": int(Failure.DISCARD)}}
    run = train(
        {"id": str(fmus.fmi2), "kwargs": kwargs}, parameters={"fail_at": {"uniform": [0, 4]}}
    )
    assert 0 < run.metrics[-1]["info/solver_failed"] < 1
    result = podrace.evaluate(run, episodes=12)
    ended_early = sum(length < 20 for length in result.lengths)
    assert 0 < ended_early == evaluation_data(result)["solver_failures"] < 12
    assert f"{ended_early} of 12 episodes ended because the solver failed." in describe_evaluation(
        result, []
    )


@pytest.mark.parametrize(("stored", "other"), [("/a.fmu", "fmu:/b.zip"), ("unity:/a", "unity:/b")])
def test_another_env_of_the_same_simulator_keeps_the_arguments(stored, other):
    assert stored_env({"id": stored, "kwargs": {"key": 1}}, other)["kwargs"]["key"] == 1
    with pytest.warns(UserWarning, match="are not passed"):
        assert stored_env({"id": stored, "kwargs": {"key": 1}}, "CartPole-v1")["kwargs"] == {}


@pytest.mark.long
def test_a_run_keeps_its_wiring_and_the_physics_that_it_began_with(fmus):
    def last_return(**changes):
        steps = run.summary["env_steps"] + 128
        podrace.resume(run, quiet=True, stop={"steps": steps}, **changes)
        kinds = [alarm["kind"] for alarm in run.summary["alarms"]]
        return pytest.approx(run.episodes[-1]["return"], abs=0.01), "fmu_step" in kinds

    run = train({"id": str(fmus.fmi2), "kwargs": TANK})
    assert last_return() == (4, False)
    other = str(altered(fmus.fmi3, "other.fmu"))
    assert podrace.evaluate(run, episodes=1, env=other).returns == pytest.approx([4], abs=0.01)

    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("    step_by: solver_step\n", ""))
    with pytest.warns(UserWarning, match="one step of 20 for each action"):
        assert podrace.evaluate(run, episodes=1).returns == [3]
    assert [last_return(), last_return()] == [(3, True)] * 2
    assert last_return(env={"kwargs": {"step_by": "solver_step"}}) == (4, False)


def test_a_run_whose_copies_will_not_fit_is_refused_before_it_has_a_folder(
    fmus, monkeypatch, tmp_path
):
    large = altered(fmus.fmi2, "large.fmu", extra=[("resources/table", bytes(3_000_000))])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=30e6))
    with pytest.raises(
        InputError, match=r"will not fit .* for 10 envs.* rollout.envs or eval.envs"
    ):
        train({"id": str(large), "kwargs": WIRING}, "run", eval={"every_steps": 256, "envs": 2})
    assert not (tmp_path / "run").exists()
