"""Runs that are short, unfinished or damaged."""

import html
import json
import random
import shutil
from pathlib import Path

import pytest

import podrace
from podrace.core.errors import InputError
from tests.support import finish, long, python, train


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    return train("CartPole-v1", tmp_path_factory.mktemp("finished_run"), stop={"steps": 1280}).path


@pytest.fixture
def run(finished_run):
    return Path(shutil.copytree(finished_run, "run"))


def keep_lines(run, count):
    for name in ("metrics.jsonl", "spans.jsonl"):
        (run / name).write_text("".join((run / name).read_text().splitlines(True)[:count]))


@pytest.mark.parametrize(
    ("rounds", "words"), [(0, "No round was recorded"), (1, "warm-up"), (3, "figures are rough")]
)
def test_a_short_run_says_what_it_cannot_know(run, rounds, words):
    keep_lines(run, rounds)
    result = podrace.explain(run)
    assert words in " ".join([result["verdict"], *result["unknown"]])
    assert (bool(result["time_s"]), bool(result["cause"])) == (rounds > 0, rounds > 1)
    assert words in podrace.write_report(run).read_text()


def test_a_killed_run_is_explained_from_its_complete_lines(run):
    summary = json.loads((run / "summary.json").read_text())
    (run / "summary.json").write_text(json.dumps(summary | {"status": "running"}))
    before = podrace.explain(run)
    with (run / "spans.jsonl").open("a") as file:
        file.write('{"round":11,"env_st')
    after = podrace.explain(run)
    assert after["verdict"] == before["verdict"]
    assert "still going, or was killed" in after["unknown"][0]
    assert "spans.jsonl has a half-written line. The 19 bytes" in after["unknown"][1]


@pytest.mark.parametrize("cuts", [4, long(15)])
def test_logs_cut_anywhere_still_give_a_verdict_and_a_page(run, finished_run, cuts):
    rng = random.Random(0)
    for _ in range(cuts):
        for name in ("metrics.jsonl", "spans.jsonl"):
            data = (finished_run / name).read_bytes()
            (run / name).write_bytes(data[: rng.randrange(len(data))])
        verdict = html.escape(podrace.explain(run)["verdict"][:20])
        assert verdict in podrace.write_report(run).read_text()
    (run / "summary.json").unlink()
    assert "There is no summary.json" in podrace.write_report(run).read_text()


def test_a_resumed_run_is_explained_since_its_resume(run):
    podrace.resume(run, quiet=True, stop={"steps": 1280 + 512})
    result = podrace.explain(run)
    assert result["time_s"] == pytest.approx(podrace.Run(run).summary["time_s"], abs=1e-3)
    assert "explained from round 11" in result["unknown"][0]


def test_a_report_replaces_only_a_report(run):
    Path("notes.html").write_text("mine")
    for path, out in ((run, "notes.html"), (run, "run"), ("nowhere", None)):
        with pytest.raises(InputError) as refusal:
            podrace.write_report(path, out=out)
        assert "\n" not in str(refusal.value)
    assert Path("notes.html").read_text() == "mine"


def test_the_report_command_loads_no_jax(run):
    result = finish(python("-X", "importtime", "-m", "podrace", "report", "run"))
    assert result.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "podrace.report.page" in imported
    assert "jax" not in imported
