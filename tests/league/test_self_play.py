"""Under version v the replay learner always chooses v, so an action shows who chose it."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import podrace
from podrace.core.matchups import LIVE
from podrace.league.active_snapshots import ActiveSnapshots
from podrace.league.sides import Sides
from podrace.league.standings import Standings
from podrace.runs.checkpoints import CheckpointManager
from tests.league.helpers import TEAMS, match_results
from tests.support import train
from tests.support.games import CHOICES, GAMES, game_with
from tests.support.replay import NAME, replays, train_replay

ENVS, LENGTH = 8, 16
ROUND = ENVS * LENGTH
RIVALS = ["cat", "mouse"]


def duel(rounds, self_play, kwargs=(), **changes):
    """Return the run, and each match's (tick, action) pairs for each team."""
    log_dir = Path(tempfile.mkdtemp(dir=Path.cwd()))
    run = train_replay(
        game_with("Duel", log_dir=str(log_dir), **dict(kwargs)),
        {"signs": True},
        self_play={"snapshot_every": ROUND, "swap_every": 1} | self_play,
        stop={"steps": rounds * ROUND},
        **changes,
    )
    logs = [json.loads(path.read_text()) for path in log_dir.iterdir()]
    last_tick = rounds * LENGTH - 1  # The probe's env does not get this far.
    logs = [log for log in logs if any(tick == last_tick for moves, _ in log for tick, _ in moves)]
    assert len(logs) == ENVS
    return run, [match for log in logs for match in log if match[0]]


def latest_checkpoint(run):
    checkpoint, _ = CheckpointManager(run.path).get("latest")
    return checkpoint


def snapshot_in(moves):
    """Return the version of the snapshot that made these moves, or None if they were live."""
    if all(action == tick // LENGTH for tick, action in moves):
        return None
    (version,) = {action for _, action in moves}  # An opponent never changes during a match.
    return version


def test_a_few_snapshots_play_at_once_on_both_teams_and_none_is_learned_from():
    run, matches = duel(
        40, {"opponents": "uniform", "active": 3, "pool": 10, "streak": 1}, {"period": 3}
    )

    snapshots_by_tick = {}
    snapshot_matches_by_team = Counter()
    live = []
    for match in matches:
        versions = [snapshot_in(moves) for moves in match]
        assert None in versions
        for team, (moves, version) in enumerate(zip(match, versions, strict=True)):
            if version is None:
                live += [(team, tick) for tick, _ in moves]
                continue
            snapshot_matches_by_team[team] += 1
            for tick, _ in moves:
                snapshots_by_tick.setdefault(tick, set()).add(version)
    assert max(map(len, snapshots_by_tick.values())) == 3
    assert len(set().union(*snapshots_by_tick.values())) > 10
    assert all(0.15 < snapshot_matches_by_team[team] / len(matches) < 0.3 for team in (0, 1))

    replay = replays(run)["player"]
    assert (replay["action"][:, 0] == replay["version"]).all()
    learned = Counter(map(tuple, replay["obs"][:, :2].astype(int).tolist()))
    assert not learned - Counter(live)
    assert learned.total() > 0.9 * len(live)  # A snapshot looks live in the round that made it.
    assert run.summary["transitions"] == learned.total()

    assert not any("time/compile" in row for row in run.metrics[10:])

    names = ["player-0000", *(f"player-{n:04d}" for n in range(32, 41))]
    assert run.summary["league"]["pool"] == names
    policy = podrace.load(run.path / "snapshots/player-0035.safetensors")
    assert policy.act(np.zeros(3)) == 35
    ratings = [row["rating"] for row in run.league["ratings"]]
    assert ratings[0] == 0 < ratings[10] < ratings[-1]
    assert sum(row["matches"] for row in run.league["payoffs"]) >= len(matches) - ENVS


def test_a_snapshot_keeps_the_weights_and_normaliser_of_its_time():
    saves = {"every_steps": ROUND, "keep": 9}
    every_round = {"snapshot_every": ROUND, "opponents": "latest"}
    run = train(game_with("Duel"), self_play=every_round, checkpoint=saves)
    snapshot, then, now = (
        policy.probabilities([0, 20, 500]).tolist()
        for policy in (
            podrace.load(run.path / "snapshots/player-0002.safetensors"),
            podrace.load(run.path, checkpoint=2 * ROUND),
            podrace.load(run.path),
        )
    )
    assert snapshot == then != now


def test_prioritised_play_prefers_the_snapshots_that_win():
    sides = Sides(TEAMS, ())
    standings = Standings(sides, list(TEAMS))
    standings.add(match_results([9, 0], [[1, 0]] * 90 + [[0, 1]] * 8), live_ids=[9])
    standings.add(match_results([1, 9], [[1, 0]] * 71 + [[0, 1]] * 27), live_ids=[9])
    active = ActiveSnapshots(pool=None, sides=sides, capacity=2, groups=[range(1)], rng=None)
    active.loaded = {0: {}, 1: {}}

    policy_ids, probabilities = active.matchups({0, 1}, 0.1, standings.priority)

    assert policy_ids.tolist() == [[LIVE, LIVE], [LIVE, 0], [LIVE, 1], [0, LIVE], [1, LIVE]]
    assert probabilities == pytest.approx([0.1, 0.05, 0.4, 0.05, 0.4])


def test_teams_alternate_by_their_own_decisions_and_uneven_turns_draw_a_warning():
    turns = {"turn_steps": 128, "opponents": "latest"}
    run, _ = duel(40, turns, {"names": RIVALS, "period": 16})

    cat, mouse = (replays(run)[role]["version"] for role in RIVALS)
    assert sorted(set(cat)) == [0, 17, 34]
    assert sorted(set(mouse)) == [*range(1, 17), *range(18, 34), *range(35, 40)]
    assert run.summary["league"]["turn"] == {"team": "mouse", "steps": 40, "finished": 5}
    roles = run.summary["roles"]
    assert [roles[role]["decisions_per_step"] for role in RIVALS] == [1, 1 / 16]
    assert roles["mouse"]["turn_env_steps"] == pytest.approx(16 * 128, rel=0.02)
    assert min(roles[role]["episodes"] for role in RIVALS) == roles["cat"]["episodes"] > 30
    (alarm,) = run.summary["alarms"]
    assert alarm["kind"] == "uneven_turns"
    assert alarm["message"].endswith(("{cat: 128, mouse: 8}.", "{cat: 128, mouse: 9}."))

    turns["turn_steps"] = {"cat": 128, "mouse": 8}
    assert duel(12, turns, {"names": RIVALS, "period": 16})[0].summary["alarms"] == []


def test_a_resume_restores_the_pool_the_ratings_and_the_turn():
    settings = {"turn_steps": 500, "opponents": "prioritised", "pool": 3}
    run, _ = duel(6, settings, {"names": RIVALS})
    before = latest_checkpoint(run).progress["league"]
    table = run.league
    assert table["turn"]["team"] == "mouse"

    podrace.resume(run.path, stop={"steps": 7 * ROUND}, quiet=True)

    after = latest_checkpoint(run).progress["league"]
    assert run.league["turn"]["team"] == "mouse"
    assert 0 < run.league["turn"]["steps"] - table["turn"]["steps"] <= ROUND
    assert after["generations"] == [before["generations"][0], before["generations"][1] + 1]
    assert after["pool"][0] == before["pool"][0]
    assert set(before["active"]) & set(after["active"])
    assert all(row in run.league["payoffs"] for row in table["payoffs"][:3])
    assert run.league["ratings"][0] == table["ratings"][0]

    (run.path / "snapshots/cat-0000.safetensors").write_text("damaged")
    with pytest.warns(UserWarning, match="cat-0000.*left out of the pool"):
        podrace.resume(run.path, stop={"steps": 9 * ROUND}, quiet=True)
    kept = {path.stem for path in (run.path / "snapshots").iterdir()}
    assert set(run.league["pool"]) <= kept
    assert "cat-0001" not in kept
    others = {"kwargs": {"names": ["cat", "dog"]}}
    with pytest.raises(podrace.InputError, match="a run keeps its teams"):
        podrace.resume(run.path, env=game_with("Duel") | others, stop={"steps": 10**4})
    with pytest.raises(podrace.InputError, match="a run keeps its teams"):
        podrace.resume(run.path, roles={"cat": {"fixed": "random"}}, stop={"steps": 10**4})


@pytest.mark.parametrize("lag", [0, pytest.param(1, marks=pytest.mark.long)])
def test_the_weights_are_the_same_for_any_workers(lag):
    def outcome(**layout):
        run = train(
            game_with("Duel", names=RIVALS, period=2, jitter=layout["workers"] and str(Path.cwd())),
            roles={"cat": {"network": {"memory": "gru", "memory_size": 4}}} if lag else {},
            self_play={"snapshot_every": ROUND, "active": 2, "turn_steps": 300 if lag else None},
            rollout={"lag": lag},
            layout=layout,
            stop={"steps": 14 * ROUND},
        )
        assert any("roles/mouse/learn/updates" in row for row in run.metrics)
        assert len(run.league["payoffs"]) > 10
        return run.summary["weights_sha256"], run.league

    workers = (
        {"workers": 2, "inference": "local"} if lag else {"workers": 2, "inference": "central"}
    )
    assert outcome(workers=0) == outcome(**workers)


def test_snapshots_are_saved_early_even_if_the_budget_is_far_too_large():
    stop = {"steps": 10**9, "when": "round >= 17"}
    assert train_replay(game_with("Duel"), {"signs": True}, stop=stop).summary["snapshots"] == 3


def test_a_snapshot_starts_its_own_role_and_leaves_the_others_alone():
    run, _ = duel(2, {}, {"names": RIVALS}, roles={"cat": {"network": {"hidden": [3]}}})
    settings = {"algorithm": {"name": NAME}, "layout": {"workers": 0}, "stop": {"steps": 1}}
    for source in (run.path, run.path / "snapshots/cat-0001.safetensors"):
        other = game_with("Duel", names=["cat", "dog"])
        new = podrace.train(other, init_from=source, quiet=True, **settings)
        roles = latest_checkpoint(new).roles
        heads = [roles[role].state.weights["acting.actor.head.weight"] for role in ("cat", "dog")]
        assert [head.size // CHOICES for head in heads] == [3, 64]
        assert "mouse" not in (new.path / "config.yaml").read_text()


def test_a_fixed_role_is_a_function_or_random_or_a_copy_of_a_saved_run():
    def mouse(fixed, **changes):
        run, matches = duel(3, {}, {"names": RIVALS}, roles={"mouse": {"fixed": fixed}}, **changes)
        assert list(run.summary["roles"]) == RIVALS
        assert run.summary["roles"]["mouse"]["transitions"] == 0 < run.summary["transitions"]
        return run, {action for match in matches for _, action in match[1]}

    run, actions = mouse(f"{GAMES}:always_seven")
    assert actions == {7}
    means = run.summary["roles"]["mouse"]
    assert means["mean_return"] == pytest.approx(means["mean_length"] * 7 / 64)
    assert len(mouse("random")[1]) > 50

    source, _ = duel(5, {}, network={"hidden": [5, 5]})
    run, actions = mouse(source.path)
    assert actions == {5}
    source.path.rename("gone")
    podrace.resume(run.path, stop={"steps": 4 * ROUND}, quiet=True)
    assert podrace.load(run.path, role="mouse").act(np.zeros(3)) == 5
    assert podrace.evaluate(run.path / "snapshots/cat-0001.safetensors").roles["mouse"] > 0

    with pytest.raises(
        podrace.InputError, match=r"cannot play role 'mouse'.*Box\(4\), not Box\(3\)"
    ):
        train(game_with("Duel", names=RIVALS, sizes=[3, 4]), roles={"mouse": {"fixed": "gone"}})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda obs: 64, "returned 64, which is not in Discrete"),
        (lambda obs, mask: mask.sum(), "which the mask forbids"),
        (lambda obs, rng: rng.integers(5) / None, "raised an exception(.|\n)*TypeError"),
    ],
)
def test_a_function_that_plays_wrongly_is_named(function, message):
    with pytest.raises(podrace.EnvError, match=f"role 'mouse', <lambda> .*{message}"):
        train_replay(game_with("Duel", names=RIVALS, legal=9), roles={"mouse": {"fixed": function}})


def test_each_role_stops_by_its_own_rule_and_the_run_when_all_have():
    rules = {"cat": {"stop": "transitions >= 256"}, "mouse": {"stop": "transitions >= 600"}}
    run = train_replay(
        game_with("Duel", names=RIVALS),
        roles=rules,
        self_play={"opponents": "latest"},
        stop={"steps": 10**5},
    )
    assert [len(replays(run)[role]["reward"]) for role in RIVALS] == [256, 640]
    assert run.summary["reached_target"]
    assert podrace.resume(run.path, quiet=True).summary["env_steps"] == 640
    podrace.resume(run.path, roles={"mouse": {"stop": "transitions >= 700"}}, quiet=True)
    assert [len(replays(run)[role]["reward"]) for role in RIVALS] == [256, 768]


def test_eval_plays_runs_and_snapshots_against_each_other():
    run, _ = duel(8, {}, {"names": RIVALS})
    cat, mouse = (run.path / f"snapshots/{name}.safetensors" for name in ("cat-0002", "mouse-0005"))

    result = podrace.evaluate(run.path, episodes=7, against=[mouse, lambda obs: 8])

    scores = [(row.team, row.wins, row.draws, row.losses) for row in result.contests]
    assert scores == [
        ("cat", 7, 0, 0),
        ("cat", 0, 7, 0),
        ("mouse", 0, 7, 0),
    ]
    first = result.contests[0]
    assert first.opponent_mean_return == pytest.approx(first.mean_return * 5 / 8)
    assert result.returns == [length * 8 / 64 for length in result.lengths]
    assert result.statistics()["win_rate"] == 1 / 3
    assert podrace.evaluate(cat, against=mouse).statistics()["loss_rate"] == 1
    cut_short = podrace.evaluate(cat, against=mouse, eval={"max_episode_steps": 2})
    assert cut_short.contests[0].draws == 10
    assert list(podrace.evaluate(run.path).roles) == RIVALS
    with pytest.raises(podrace.InputError, match="no weights for 'mouse'"):
        podrace.evaluate(cat)
    with pytest.raises(podrace.InputError, match="no weights for the teams that oppose cat"):
        podrace.evaluate(cat, against=cat)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"roles": {"mous": {}}}, "no role 'mous'. Did you mean 'mouse'"),
        ({"roles": {"cat": {"algorithm": {"gama": 1}}}}, "Did you mean 'gamma'"),
        ({"roles": {"cat": {"gamma": 1}}}, "Did you mean 'roles.cat.algorithm.gamma'"),
        ({"roles": {"cat": {"network": {"hidden": 0}}}}, "roles.cat.network.hidden.0. must be"),
        ({"roles": {"cat": {"stop": "mean_retrun > 1"}}}, "Did you mean 'mean_return'"),
        ({"roles": {"cat": {"fixed": "randon"}}}, "Did you mean 'random'"),
        ({"roles": {role: {"fixed": "random"} for role in RIVALS}}, "nothing to train"),
        ({"self_play": {"turn_steps": {"cat": 5}}}, "no length for team 'mouse'"),
        ({"self_play": {"turn_steps": {"cats": 5}}}, "no team 'cats'"),
        ({"self_play": {"turn_steps": 0}}, "turn_steps must be a whole number of 1 or more"),
        ({"self_play": {"pool": 3}, "teams": {"all": "*"}}, "needs two teams"),
        ({"stop": {"mean_return": 1}}, "Say whose"),
        ({"stop": {"when": "roles/dog/mean_return > 1"}}, "no statistic"),
    ],
)
def test_settings_that_do_not_fit_the_env_are_refused(changes, message):
    with pytest.raises(podrace.InputError, match=message):
        train(game_with("Duel", names=RIVALS), run_dir="run", **changes)
    assert not Path("run").exists()
