"""What a run on an FMU leaves for its engineer: a trace, a plot, parameters and a named model."""

import json
import math
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import podrace
from tests.support import train
from tests.support.fmus import IN_PROCESS, Failure, Quirk, altered
from tests.support.traces import read_trace

KWARGS = {
    "inputs": {"u[2]": {"bounds": [-2, 2], "max_increment": 1}},
    "signals": {"target": {"step": {"time": 0.2, "after": {"uniform": [1, 2]}}}},
    "outputs": ["x", "target - x[2]"],
    "reward": "-abs(target - x[2])",
    "stop_time": 0.4,
}


def test_a_failed_step_is_traced_and_no_variable_takes_a_column_of_podraces(fmus, load_fmu):
    start = {"fail_with": int(Failure.ERROR), "fail_at": 0.1}
    path = altered(fmus.fmi3, "model.fmu", ('"gain"', '"reward"'))
    fmu = load_fmu(path, run_mode=IN_PROCESS, start=start, on_error="end", failure_reward=-9)
    recorder = fmu.source.factory.record_variables()
    env = fmu.make()
    for seed in (0, None):
        env.reset(seed=seed)
        env.step([2.0])
        env.step([3.0])
    (trace,) = recorder.traces()
    columns = dict(zip([column.name for column in trace.columns], trace.rows.T, strict=True))
    np.testing.assert_allclose(
        [columns[name] for name in ("time", "u", "x", "model.reward", "reward")],
        [[0, 0.1, 0.2], [2, 3, np.nan], [0, 0.2, np.nan], [1, 1, np.nan], [np.nan, 0.2, -9]],
    )


@pytest.mark.long
def test_from_a_run_to_a_trace_a_report_and_a_model(exchange_fmus):
    env = {"id": str(exchange_fmus[3]), "kwargs": KWARGS}
    parameters = {"x0[2]": {"uniform": [0, 1]}}
    run = train(env, parameters=parameters, metrics={"report": True}, eval={"envs": 2})
    assert len({episode["parameters/x0[2]"] for episode in run.episodes}) == len(run.episodes)
    assert not [name for name in run.metrics[-1] if "parameters/" in name]
    assert "--trace" in (run.path / "report.html").read_text("utf-8")

    result = podrace.evaluate(run, episodes=3, trace="trace.csv")
    assert result == podrace.evaluate(run, episodes=3)
    episodes = read_trace("trace.csv")
    assert [np.nansum(rows["reward"]) for rows in episodes] == pytest.approx(result.returns)
    for rows in episodes:
        assert rows["time"].tolist() == [0, 0.1, 0.2, 0.3, 0.4]
        x, u = rows["x[2]"], rows["u[2]"][:-1]
        assert x[0] == rows["x0[2]"][0]
        np.testing.assert_allclose(x[1:], u + (x[:-1] - u) * math.exp(-0.1), atol=1e-5)
        np.testing.assert_allclose(rows["reward"][1:], -abs(rows["target"] - x)[1:])
        np.testing.assert_allclose(rows["der(ball.height)"], -8 * rows["time"], atol=1e-5)
    assert '"name":"target - x[2]"' in (run.path / "report.html").read_text("utf-8")

    model = onnxruntime.InferenceSession(podrace.export_onnx(run)["agent"])
    metadata = model.get_modelmeta().custom_metadata_map
    assert (metadata["model"], metadata["sample_time"]) == ("exchange3.fmu", "0.1")
    observations = json.loads(metadata["observations"])
    assert [item["unit"] for item in observations] == ["K", "K", ""]
    assert json.loads(metadata["actions"]) == [
        {"name": "u[2]", "unit": "V", "bounds": [-2, 2], "max_increment": 1}
    ]
    obs = np.float32([[episodes[0][item["name"]][0] for item in observations]])
    (action,) = model.run(["action"], {"obs": obs})
    assert action[0, 0] == pytest.approx(episodes[0]["u[2]"][0], abs=1e-5)


@pytest.mark.long
def test_a_run_keeps_what_its_workers_models_print(fmus, capfd):
    kwargs = {"inputs": ["u"], "reward": "x", "start": {"quirk": int(Quirk.FILES)}}
    rollout = {"envs": 2, "groups": 1}
    env = {"id": str(fmus.fmi2), "kwargs": kwargs}
    train(env, "run", layout={"workers": 1}, rollout=rollout, stop={"steps": 64})
    assert Path("run/fmu_logs/env-1.log").read_text().count("Wrote the state.") > 32
    assert "Wrote" not in "".join(capfd.readouterr())
