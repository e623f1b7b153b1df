"""The comparisons' statistics and tables, on figures that are given and never timed."""

import math
import os
import re
import sys

import numpy as np
import pytest
from scipy import stats

from benchmarks import kernels, layouts, page, suite_table, throughput, time_to_score, unity
from benchmarks.harness import Outcome, describe_machine, one_core_each, run_command
from benchmarks.intervals import estimate, ratio, verdict
from benchmarks.options import add_names, comparison_parser
from benchmarks.time_to_score import Timing
from benchmarks.turns import Turn, speed_cells, take_turns

SLOW = [99.0, 100.0, 101.0]
FAST = [198.0, 200.0, 202.0]


def turns_of(speeds):
    return [Turn(speed, peak_bytes=int(speed * 1e6)) for speed in speeds]


def test_an_interval_is_the_one_from_a_printed_table_of_students_t():
    """The logarithms are 1, 2 and 3, and t is 4.303 for two degrees of freedom."""
    result = estimate(np.exp([1, 2, 3]))

    half = 4.303 / math.sqrt(3)
    assert result.mean == pytest.approx(math.exp(2))
    assert result.interval == pytest.approx(np.exp([2 - half, 2 + half]), rel=1e-3)


def test_a_ratios_interval_is_that_of_a_paired_t_test():
    above, below = np.random.default_rng(0).lognormal(size=(2, 5))

    expected = stats.ttest_rel(np.log(above), np.log(below)).confidence_interval(0.95)
    assert ratio(above, below).interval == pytest.approx(np.exp(expected))


def test_only_intervals_that_are_apart_give_a_winner():
    drifting = [100.0, 150.0, 200.0]
    a_tenth_more = [110.0, 165.0, 220.0]

    assert verdict(FAST, SLOW) == "faster"
    assert verdict(SLOW, FAST) == "slower"
    assert ratio(a_tenth_more, drifting).text(2) == "1.10 (1.10 to 1.10)"
    assert verdict(a_tenth_more, drifting) == verdict(drifting, a_tenth_more) == "level"


def test_one_turn_gives_no_interval_and_no_winner():
    assert speed_cells(turns_of([100]), turns_of([300])) == ["100", "3.00", "unknown", "100"]


def test_a_row_has_intervals_a_verdict_and_the_highest_peak():
    reference = turns_of(FAST)

    assert speed_cells(reference, reference) == ["200 (195 to 205)", "", "", "202"]
    row = speed_cells(turns_of(SLOW), reference)
    assert row == ["100 (98 to 103)", "2.00 (2.00 to 2.00)", "faster", "101"]


def test_contenders_take_turns_in_an_order_that_reverses():
    calls = []

    def contender(name):
        return lambda turn: calls.append(f"{name}{turn}") or turn

    results = take_turns({name: contender(name) for name in "ab"}, 3)

    assert calls == ["a0", "b0", "b1", "a1", "a2", "b2"]
    assert results == {"a": [0, 1, 2], "b": [0, 1, 2]}


def test_a_peer_that_wins_is_named_and_so_are_those_left_out():
    results = {"podrace": SLOW, "podrace at lag 1": [900] * 3, "RLtools": FAST, "SBX": SLOW}

    assert throughput.conclusions({name: turns_of(row) for name, row in results.items()}) == [
        "Of these peers, RLtools has the highest mean.",
        "**RLtools is faster than podrace.**",
        "Not in this run: PufferLib; Stable-Baselines3; Sample Factory; RLlib.",
    ]


@pytest.mark.parametrize(
    ("ours", "we_reach", "theirs", "they_reach", "start", "expected"),
    [
        (SLOW, True, FAST, True, "2.00", "faster"),
        (FAST, True, SLOW, True, "0.50", "slower"),
        (SLOW, True, FAST, False, "over 2.00", "faster"),
        (FAST, True, SLOW, False, "over 0.50", "unknown"),
        (SLOW, True, SLOW, False, "over 1.00", "unknown"),
        (SLOW, False, FAST, True, "under 2.00", "unknown"),
        (FAST, False, SLOW, True, "under 0.50", "slower"),
        (SLOW, False, FAST, False, "", "unknown"),
    ],
)
def test_a_stopped_run_is_only_a_lower_bound(ours, we_reach, theirs, they_reach, start, expected):
    def one_env(seconds, last_reaches):
        return [[*map(Timing, seconds, [True, True, last_reaches])]]

    text, result = time_to_score.compare(one_env(ours, we_reach), one_env(theirs, they_reach))

    assert (text.partition(" (")[0], result) == (start, expected)


def test_the_time_over_all_envs_is_their_geometric_mean():
    timings = [[Timing(2, True, 10**8)], [Timing(8, False, 3 * 10**8)]]

    row = time_to_score.table_row("peer", timings, timings)

    assert row == ["peer", "2.0", "over 8.0; 1 never", "over 4.0", "", "", "300"]


def test_updates_are_counted_only_after_the_warm_up():
    rows = [(500, 1.0, 0), (1000, 9.0, 10), (2000, 10.0, 260), (4000, 12.0, 760)]
    metrics = [
        dict(zip(("env_steps", "seconds", "learn/updates"), row, strict=True)) for row in rows
    ]

    assert kernels.update_rate(metrics, after_steps=2000) == 250


def test_a_unity_run_that_misses_the_score_is_counted():
    good, bad = (unity.Run([unity.Summary(4000, 1.0, reward)], 0) for reward in (90.0, 10.0))

    assert unity.steps_to_score_cell([good, bad]) == "4,000; 1 never"
    assert unity.steps_to_score_cell([bad]) == "never"


def test_a_table_replaces_only_its_own_block_and_names_its_machine(tmp_path):
    file = tmp_path / "page.md"
    other = "<!-- begin a-b -->\nkept\n<!-- end a-b -->\n"
    file.write_text(f"{other}<!-- begin a -->\nstale\n<!-- end a -->\nafter\n")

    for figure in (1, 2):
        versions = {"podrace": {}, "SBX": {"jax": "0.1"}}
        page.publish("a", ["x"], [[figure]], conditions="How.", versions=versions, page=file)

    table = "<!-- begin a --> How. | x | | --- | | 2 |"
    footer = f"Machine: {describe_machine()}. SBX: jax 0.1. <!-- end a --> after"
    assert file.read_text().split() == f"{other} {table} {footer}".split()


@pytest.mark.parametrize("text", ["", "<!-- begin a -->", "<!-- end a --><!-- begin a -->"])
def test_a_page_without_both_markers_is_refused(text):
    with pytest.raises(ValueError, match="Add the lines <!-- begin a -->"):
        page.replace_block(text, "a", "table")


def test_the_docs_have_a_place_for_each_table():
    names = ["kernels", "start-up", "time-to-score", "pixels-speed", "pixels-memory"]
    names += ["suite", "suite-held-out", "precision"]
    names += [f"throughput-{workload}" for workload in throughput.WIDTHS]
    names += [f"unity-{width}" for width in unity.WIDTHS]

    markers = re.findall(r"<!-- (begin|end) (\S+) -->", page.PAGE.read_text("utf-8"))

    assert sorted(markers[::2]) == [("begin", name) for name in sorted(names)]
    assert markers[1::2] == [("end", name) for _, name in markers[::2]]


def test_the_suite_counts_skipped_seeds_as_missed_and_a_stopped_rival_as_a_bound():
    quick, slow = suite_table.Attempt(10, True, 1), suite_table.Attempt(40, True, 1)
    stopped, refused = suite_table.Attempt(160, False, 1), suite_table.Attempt(0, False, 0)
    assert not suite_table.Row(0, [quick, stopped], seeds=3).is_solved
    row = suite_table.Row(0, [stopped, slow, quick], seeds=3)
    assert (row.is_solved, row.median) == (True, slow)
    pairs = [(quick, slow), (quick, stopped), (quick, refused), (quick, None)]
    (text,) = suite_table.describe_ratio(pairs, "it")
    assert "over 8.0 times as soon, as a geometric mean over 2 envs" in text


def test_a_stall_is_false_only_if_the_first_learner_succeeds():
    plain = suite_table.Attempt(10, True, 1)
    stalled = plain._replace(has_stalled=True)
    unchanged = [plain, plain._replace(learners="why"), stalled, stalled._replace(reached=False)]
    text = suite_table.describe_false_stalls([suite_table.Row(0, [], 3, unchanged)], 2)
    assert "Of the 3 runs that succeeded with their first learner, 1 had" in text
    assert "and 1 had been changed" in text


def test_every_layout_is_tried_once_and_the_fastest_is_kept(tmp_path, monkeypatch):
    tried = []

    def run_peer(peer, job):
        tried.append(job["layout"])
        return Outcome({"steps_per_second": 9 if job["layout"]["subprocesses"] else 1}, 0, 0)

    monkeypatch.setattr(layouts, "run_peer", run_peer)
    monkeypatch.setattr(layouts, "SAVED_TRIALS", tmp_path / "trials.json")
    every_layout = layouts.PEERS["sb3"].layouts

    assert "not tried" in layouts.choose_layout("sb3", {"envs": 8}, "first").notes[0]
    for seconds in (2, 3):
        choice = layouts.choose_layout("sb3", {"envs": 8, "seconds": seconds}, "saved")
        assert choice.layout["subprocesses"]
        assert tried == every_layout
    layouts.choose_layout("sb3", {"envs": 8}, "try")
    layouts.choose_layout("sb3", {"envs": 16}, "saved")
    assert tried == 3 * every_layout


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--peers", "sb4"], "choose from sb3,sbx"), (["--turns", "0"], "from 1 up")],
)
def test_a_wrong_option_is_refused_before_anything_runs(flags, message, capsys):
    parser = comparison_parser("", turns=3)
    add_names(parser, "--peers", ["sb3", "sbx"])

    with pytest.raises(SystemExit):
        parser.parse_args(flags)
    assert message in capsys.readouterr().err


def test_a_measured_process_keeps_its_bytecode(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.delenv("PYTHONPYCACHEPREFIX", raising=False)
    (tmp_path / "module.py").touch()

    run_command([sys.executable, "-c", "import module"], folder=tmp_path)

    assert list(tmp_path.glob("__pycache__/module.*.pyc"))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells which pages are shared")
def test_memory_that_forked_processes_share_counts_once():
    code = (
        "import os, time; shared = b'x' * 100_000_000; child = os.fork(); time.sleep(0.3)\n"
        "if child: os.wait()"
    )

    done = run_command([sys.executable, "-c", code], watch_memory=True)

    assert 100e6 < done.peak_bytes < 150e6


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="It cannot pin a process")
def test_a_run_to_the_score_has_one_core():
    command = [sys.executable, "-c", "import os; print(len(os.sched_getaffinity(0)))"]

    assert [done.stdout for done in one_core_each(run_command, [[command]] * 3)] == ["1\n"] * 3
