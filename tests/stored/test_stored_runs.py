"""Runs that earlier versions stored must open, resume and export. Never remake them to pass."""

import html
import json
from pathlib import Path

import numpy as np
import pytest

import podrace
from podrace.runs import checkpoints, recordings
from podrace.runs.files import FORMAT_VERSION
from tests.stored.make import HERE, RECORDING, policy_outputs
from tests.stored.support import VERSIONS, contents, copy_of
from tests.support import exports

RECORDED = {
    f"{version}/{name}": recorded
    for version in sorted(VERSIONS)
    for name, recorded in VERSIONS[version]["runs"].items()
}
every_run = pytest.mark.parametrize("name", RECORDED)
REWRITTEN_BY_RESUME = (
    "config.yaml",
    "summary.json",
    "league.json",
    "checkpoints/replay",
    "checkpoints/best",
)


def runs_with_long(*long_runs):
    """Parametrize a test over every stored run, and mark the named ones as long."""
    cases = [
        pytest.param(name, marks=pytest.mark.long) if name.endswith(long_runs) else name
        for name in RECORDED
    ]
    return pytest.mark.parametrize("name", cases)


def assert_outputs_close(actual, expected):
    assert actual.keys() >= expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(actual[key], values, 1e-4, 1e-5, err_msg=key)


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_this_version_has_stored_runs():
    assert VERSIONS.keys() == {f"v{number}" for number in range(1, FORMAT_VERSION + 1)}


@every_run
def test_all_of_a_runs_results_are_read(name):
    run = podrace.Run(copy_of(name))
    recorded = RECORDED[name]

    assert run.summary.items() >= json.loads((run.path / "summary.json").read_bytes()).items()
    assert run.metrics == read_jsonl(run.path / "metrics.jsonl")
    assert run.episodes == read_jsonl(run.path / "episodes.jsonl")
    assert (len(run.metrics), len(run.episodes)) == (recorded["rounds"], recorded["episodes"])
    assert run.metrics[-1]["env_steps"] == run.summary["env_steps"]
    latest, _ = checkpoints.CheckpointManager(run.path).get("latest")
    assert latest.weights_sha256 == run.summary["weights_sha256"]


def test_a_league_has_its_snapshots_and_ratings():
    run = podrace.Run(copy_of("v1/kuhn"))
    snapshots = sorted(file.stem for file in (run.path / "snapshots").iterdir())

    assert run.league.items() >= json.loads((run.path / "league.json").read_bytes()).items()
    assert len(snapshots) > 2 and run.league["pool"] == snapshots
    assert [row["contestant"] for row in run.league["ratings"]][: len(snapshots)] == snapshots
    assert run.league["ratings"][-1]["rating"] == run.summary["rating"]


@runs_with_long("memory")
def test_the_latest_policy_gives_the_recorded_outputs(name):
    folder = copy_of(name)
    recorded = RECORDED[name]

    assert_outputs_close(
        policy_outputs(podrace.load(folder), **recorded["inputs"]), recorded["latest"]
    )


@pytest.mark.long
@every_run
def test_every_checkpoint_and_snapshot_gives_the_recorded_outputs(name):
    folder = copy_of(name)
    recorded = RECORDED[name]

    for file, expected in recorded["files"].items():
        assert_outputs_close(
            policy_outputs(podrace.load(folder / file), **recorded["inputs"]), expected
        )


@every_run
def test_every_checkpoint_and_snapshot_exports_a_model_with_the_recorded_outputs(name):
    folder = copy_of(name)
    recorded = RECORDED[name]
    obs, mask = recorded["inputs"]["obs"], recorded["inputs"]["mask"]

    for file, expected in {"": recorded["latest"], **recorded["files"]}.items():
        (model,) = podrace.export_onnx(folder / file, "policy.onnx").values()
        feeds = {"obs": np.float32(obs)}
        if mask:
            feeds["action_mask"] = np.bool(mask)
        if "state" in expected:
            feeds["state"] = np.float32(expected["state"])
        outputs = exports.run(exports.session(model.read_bytes()), feeds)
        assert_outputs_close(
            outputs, {k: v for k, v in expected.items() if k in ("action", "next_state")}
        )


@runs_with_long("memory", "pendulum")
def test_a_run_is_evaluated_explained_and_reported_without_being_changed(name):
    folder = copy_of(name)
    rival = folder / "snapshots/player-0000.safetensors" if name.endswith("kuhn") else None

    evaluation = podrace.evaluate(folder, episodes=6, against=rival, eval={"envs": 6})
    explanation = podrace.explain(folder, trace="trace.json")
    page = html.unescape(podrace.write_report(folder, out="report.html").read_text("utf-8"))

    assert evaluation.episodes == 6 * (2 if rival else 1) and not evaluation.unfinished
    if name.endswith("cartpole"):
        assert evaluation.mean_return > 100  # Random play gets 22.
    summary = podrace.Run(folder).summary
    assert explanation["bottleneck"] == summary["bottleneck"]
    assert explanation["time_shares"] == pytest.approx(summary["time_shares"], abs=0.01)
    assert json.loads(Path("trace.json").read_bytes())["traceEvents"]
    assert page.count(explanation["verdict"]) and bool(page.count("player-0001")) == bool(rival)
    assert contents(folder) == contents(HERE / name)


@runs_with_long("memory")
@pytest.mark.filterwarnings("error:.*(is damaged|not a whole podrace)")
def test_a_run_resumes_from_where_it_stopped(name):
    """The learning rate is so low that the actor's weights must stay near the stored ones."""
    run = podrace.Run(copy_of(name))
    summary, metrics, league = run.summary, run.metrics, run.league
    steps = summary["env_steps"]
    each_round = metrics[0]["env_steps"]

    podrace.resume(
        run,
        quiet=True,
        algorithm={"learning_rate": {"start": 1e-7, "end": 1e-7}},
        stop={"steps": steps + 2 * each_round},
    )

    assert (run.summary["status"], run.summary["env_steps"]) == ("finished", steps + 2 * each_round)
    assert run.summary["weights_sha256"] != summary["weights_sha256"]
    first = run.metrics[len(metrics)]
    for counter in ("round", "seconds", "transitions", "learn/updates"):
        assert first[counter] > metrics[-1][counter]
    assert first["episodes"] >= summary["episodes"]
    if "learn/replay_size" in first:
        assert first["learn/replay_size"] >= metrics[-1]["learn/replay_size"] + each_round

    check_learner_state_carried_over(run, steps)
    check_files_only_grew(run, contents(HERE / name))
    if league:
        assert run.league["pool"][:-1] == league["pool"]
        matches = {tuple(row["contestants"]): row["matches"] for row in run.league["payoffs"]}
        assert all(
            matches[tuple(row["contestants"])] >= row["matches"] for row in league["payoffs"]
        )


def learner_state(run, checkpoint_name):
    checkpoint, _ = checkpoints.CheckpointManager(run.path).get(checkpoint_name)
    (role,) = checkpoint.roles.values()
    return role.state


def check_learner_state_carried_over(run, stored_steps):
    before, after = learner_state(run, stored_steps), learner_state(run, "latest")
    actor = {k: v for k, v in before.weights.items() if k.startswith("acting.actor.")}
    assert actor
    assert all(np.allclose(after.weights[k], v, rtol=0, atol=1e-4) for k, v in actor.items())
    counts = {k: v for k, v in before.training.items() if v.dtype.kind == "i" and v.any()}
    assert counts and all(after.training[k] > v for k, v in counts.items())


def check_files_only_grew(run, stored):
    now = contents(run.path)
    kept = {file: data for file, data in stored.items() if not file.startswith(REWRITTEN_BY_RESUME)}
    assert {file: now[file][: len(data)] for file, data in kept.items()} == kept


@pytest.mark.parametrize("version", sorted(VERSIONS))
def test_all_of_a_recording_is_read(version):
    (demos,) = recordings.read(HERE / version / RECORDING).values()

    assert len(demos.action) == VERSIONS[version]["recorded_steps"]
    assert demos.terminated.sum() == 2


def test_the_report_says_that_it_could_not_read_the_ratings():
    run = copy_of("v1/kuhn")
    (run / "league.json").write_text('{"format_ver')
    assert "The ratings are left out" in podrace.write_report(run).read_text()
