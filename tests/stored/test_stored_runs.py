"""Runs that earlier versions stored must open, go on and export. Never remake them to pass."""

import html
import json
from pathlib import Path

import numpy as np
import pytest

import podrace
from podrace.runs import checkpoints, recordings
from podrace.runs.files import FORMAT_VERSION
from tests.stored.make import HERE, RECORDING, answers
from tests.stored.support import VERSIONS, contents, copy_of
from tests.support import exports

RECORDED = {f"{v}/{name}": it for v in sorted(VERSIONS) for name, it in VERSIONS[v]["runs"].items()}
every_run = pytest.mark.parametrize("name", RECORDED)
cheap_runs = pytest.mark.parametrize(
    "name", [pytest.param(it, marks=[pytest.mark.long] * it.endswith("memory")) for it in RECORDED]
)


def assert_alike(actual, expected):
    assert actual.keys() >= expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(actual[key], values, 1e-4, 1e-5, err_msg=key)


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_this_version_has_stored_runs():
    assert VERSIONS.keys() == {f"v{number}" for number in range(1, FORMAT_VERSION + 1)}


@every_run
def test_its_results_are_read_whole(name):
    run, recorded = podrace.Run(copy_of(name)), RECORDED[name]

    assert run.summary.items() >= json.loads((run.path / "summary.json").read_bytes()).items()
    assert run.metrics == lines(run.path / "metrics.jsonl")
    assert run.episodes == lines(run.path / "episodes.jsonl")
    assert (len(run.metrics), len(run.episodes)) == (recorded["rounds"], recorded["episodes"])
    assert run.metrics[-1]["env_steps"] == run.summary["env_steps"]
    latest, _ = checkpoints.CheckpointManager(run.path).get("latest")
    assert latest.weights_sha256 == run.summary["weights_sha256"]


def test_a_league_has_its_snapshots_and_ratings():
    run = podrace.Run(copy_of("v1/kuhn"))
    snapshots = sorted(it.stem for it in (run.path / "snapshots").iterdir())

    assert run.league.items() >= json.loads((run.path / "league.json").read_bytes()).items()
    assert len(snapshots) > 2 and run.league["pool"] == snapshots
    assert [it["contestant"] for it in run.league["ratings"]][: len(snapshots)] == snapshots
    assert run.league["ratings"][-1]["rating"] == run.summary["rating"]


@cheap_runs
def test_its_policy_answers_as_it_did(name):
    folder, recorded = copy_of(name), RECORDED[name]

    assert_alike(answers(podrace.load(folder), **recorded["inputs"]), recorded["latest"])


@pytest.mark.long
@every_run
def test_so_does_every_checkpoint_and_snapshot(name):
    folder, recorded = copy_of(name), RECORDED[name]

    for file, expected in recorded["files"].items():
        assert_alike(answers(podrace.load(folder / file), **recorded["inputs"]), expected)


@every_run
def test_every_checkpoint_and_snapshot_exports_what_it_answered(name):
    folder, recorded = copy_of(name), RECORDED[name]
    obs, mask = recorded["inputs"]["obs"], recorded["inputs"]["mask"]

    for file, expected in {"": recorded["latest"], **recorded["files"]}.items():
        (model,) = podrace.export_onnx(folder / file, "policy.onnx").values()
        feeds = {"obs": np.float32(obs)} | ({"action_mask": np.bool(mask)} if mask else {})
        feeds |= {"state": np.float32(expected["state"])} if "state" in expected else {}
        outputs = exports.run(exports.session(model.read_bytes()), feeds)
        assert_alike(outputs, {k: v for k, v in expected.items() if k in ("action", "next_state")})


@cheap_runs
def test_it_is_evaluated_explained_and_reported_and_stays_as_it_was(name):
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


@cheap_runs
@pytest.mark.filterwarnings("error:.*(is damaged|not a whole podrace)")
def test_it_goes_on_from_where_it_stopped(name):
    """At so low a rate, the actor must stay where it was."""
    run, stored = podrace.Run(copy_of(name)), contents(HERE / name)
    summary, metrics, league = run.summary, run.metrics, run.league
    steps, each_round = summary["env_steps"], metrics[0]["env_steps"]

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

    (before,), (after,) = (
        checkpoints.CheckpointManager(run.path).get(it)[0].roles.values()
        for it in (steps, "latest")
    )
    actor = {k: v for k, v in before.state.weights.items() if k.startswith("acting.actor.")}
    assert actor and all(np.allclose(after.state.weights[k], v, 0, 1e-4) for k, v in actor.items())
    counts = {k: v for k, v in before.state.training.items() if v.dtype.kind == "i" and v.any()}
    assert counts and all(after.state.training[k] > v for k, v in counts.items())

    now = contents(run.path)
    rewritten = (
        "config.yaml",
        "summary.json",
        "league.json",
        "checkpoints/replay",
        "checkpoints/best",
    )
    history = {file: it for file, it in stored.items() if not file.startswith(rewritten)}
    assert {file: now[file][: len(it)] for file, it in history.items()} == history
    if league:
        assert run.league["pool"][:-1] == league["pool"]
        played = {tuple(it["contestants"]): it["matches"] for it in run.league["payoffs"]}
        assert all(played[tuple(it["contestants"])] >= it["matches"] for it in league["payoffs"])


@pytest.mark.parametrize("version", sorted(VERSIONS))
def test_a_recording_is_read_whole(version):
    (demos,) = recordings.read(HERE / version / RECORDING).values()

    assert len(demos.action) == VERSIONS[version]["recorded_steps"]
    assert demos.terminated.sum() == 2


def test_the_report_says_that_it_could_not_read_the_ratings():
    run = copy_of("v1/kuhn")
    (run / "league.json").write_text('{"format_ver')
    assert "The ratings are left out" in podrace.write_report(run).read_text()
