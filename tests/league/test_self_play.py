"""Under version v the replay learner always chooses v, so an action shows who chose it."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import podrace
from podrace.core.learner import PolicyVersion
from podrace.core.matchups import LIVE, FrozenPolicy, Matchups
from podrace.core.steps import Matches
from podrace.league.active_snapshots import ActiveSnapshots
from podrace.league.sides import Sides
from podrace.league.standings import Standings
from podrace.rollout.policy_mapping import PolicyMapping
from podrace.rollout.weight_sync import WeightSync
from podrace.runs.checkpoints import CheckpointManager
from tests.league.test_ratings import TEAMS, results
from tests.support import train
from tests.support.games import GAMES, game_with
from tests.support.replay import NAME, replays, train_replay

ENVS, LENGTH = 8, 16
ROUND = ENVS * LENGTH
RIVALS = ["cat", "mouse"]


def duel(rounds, self_play, kwargs=(), **changes):
    """Return the run, and each match's (tick, action) pairs by seat."""
    ledger = Path(f"ledger{len(list(Path().glob('ledger*')))}").resolve()
    ledger.mkdir()
    run = train_replay(
        game_with("Duel", ledger=str(ledger), **dict(kwargs)),
        {"signs": True},
        self_play={"snapshot_every": ROUND, "swap_every": 1} | self_play,
        stop={"steps": rounds * ROUND},
        **changes,
    )
    ledgers = [json.loads(path.read_text()) for path in ledger.iterdir()]
    played = [it for it in ledgers if any(t == rounds * LENGTH - 1 for m in it for t, _ in m[0])]
    assert len(played) == ENVS
    return run, [match for matches in played for match in matches if match[0]]


def snapshot_in(moves):
    """Return the version of the snapshot that made these moves, or None if they were live."""
    if all(action == tick // LENGTH for tick, action in moves):
        return None
    (version,) = {action for _, action in moves}  # An opponent never changes during a match.
    return version


def test_few_true_snapshots_play_at_once_from_both_seats_and_none_is_learned_from():
    run, matches = duel(
        40, {"opponents": "uniform", "active": 3, "pool": 10, "streak": 1}, {"period": 3}
    )

    playing, seats, live = {}, Counter(), []
    for match in matches:
        versions = [*map(snapshot_in, match)]
        assert None in versions
        for seat, (moves, version) in enumerate(zip(match, versions, strict=True)):
            seats[seat, version is None] += 1
            live += [(seat, tick) for tick, _ in moves if version is None]
            for tick, _ in moves if version is not None else ():
                playing.setdefault(tick, set()).add(version)
    assert max(map(len, playing.values())) == 3
    assert len(set().union(*playing.values())) > 10
    assert all(0.15 < seats[seat, False] / len(matches) < 0.3 for seat in (0, 1))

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


def test_a_streak_keeps_a_groups_batch_whole_and_the_chances_as_they_are():
    matchups = Matchups.single([LIVE, LIVE], {})._replace(
        seatings=np.array([[LIVE, LIVE], [LIVE, 0], [LIVE, 1]]), chances=np.array([0.5, 0.4, 0.1])
    )
    seating, drawn = PolicyMapping(8, 0, np.random.default_rng(0)), []
    seating.begin(matchups)
    for start in range(0, 3 * 4001, 3):
        envs = np.arange(start, start + 3) % 8
        seating.finish(Matches(envs, np.zeros((3, 2)), np.zeros((3, 2))), 0)
        results = seating.flush(0, {}).results
        drawn += results.seats[:, 1].tolist()
    streaks = np.reshape(drawn[:12_000], (-1, 8))
    assert (streaks == streaks[:, :1]).all()
    assert np.bincount(streaks[:, 0] + 1) / 1500 == pytest.approx(matchups.chances, abs=0.04)

    seating.begin(Matchups.single([LIVE, 7], {}))
    seating.finish(Matches(np.arange(8), np.zeros((8, 2)), np.zeros((8, 2))), 0)
    assert seating.flush(0, {}).seated == {LIVE, 7}


def test_prioritised_play_prefers_the_snapshots_that_win():
    sides = Sides(TEAMS, ())
    table = Standings(sides, list(TEAMS))
    table.add(results([9, 0], [[1, 0]] * 90 + [[0, 1]] * 8), live=[9])
    table.add(results([1, 9], [[1, 0]] * 71 + [[0, 1]] * 27), live=[9])
    bench = ActiveSnapshots(None, sides, 2, [range(1)], None)
    bench.loaded = {0: {}, 1: {}}

    seatings, chances = bench.seatings({0, 1}, 0.1, table.priority)

    assert seatings.tolist() == [[LIVE, LIVE], [LIVE, 0], [LIVE, 1], [0, LIVE], [1, LIVE]]
    assert chances == pytest.approx([0.1, 0.05, 0.4, 0.05, 0.4])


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
    before, table = CheckpointManager(run.path).get("latest")[0].progress["league"], run.league
    assert table["turn"]["team"] == "mouse"

    podrace.resume(run.path, stop={"steps": 7 * ROUND}, quiet=True)

    after = CheckpointManager(run.path).get("latest")[0].progress["league"]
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


@pytest.mark.parametrize("lag", [0, 1])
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
        {"workers": 2, "inference": "local"} if lag else {"workers": 3, "inference": "central"}
    )
    assert outcome(workers=0) == outcome(**workers)


def test_a_budget_far_too_large_does_not_starve_the_pool():
    stop = {"steps": 10**9, "when": "round >= 17"}
    assert train_replay(game_with("Duel"), {"signs": True}, stop=stop).summary["snapshots"] == 3


def test_a_snapshot_starts_its_own_role_and_leaves_the_others_alone():
    run, _ = duel(2, {}, {"names": RIVALS}, roles={"cat": {"network": {"hidden": [3]}}})
    settings = {"algorithm": {"name": NAME}, "layout": {"workers": 0}, "stop": {"steps": 1}}
    for source in (run.path, run.path / "snapshots/cat-0001.safetensors"):
        other = game_with("Duel", names=["cat", "dog"])
        new = podrace.train(other, init_from=source, quiet=True, **settings)
        policies = [podrace.load(new.path, role=role) for role in ("cat", "dog")]
        assert [it._inference.leaves[0].shape[1] for it in policies] == [3, 64]
        assert "mouse" not in (new.path / "config.yaml").read_text()


def test_weights_that_a_worker_has_are_not_sent_again():
    weights, snapshot = {"w": np.ones(3)}, {"a": FrozenPolicy(None, None, {"w": np.zeros(3)})}
    sender, receiver = WeightSync(), WeightSync()
    versions = [
        PolicyVersion(n, {"a": weights, "b": {"w": np.full(3, n)}}, Matchups.single([0], frozen))
        for n, frozen in enumerate([{0: snapshot}, {0: snapshot}, {}, {0: snapshot}])
    ]
    packed = [sender.pack(version) for version in versions]
    assert [it.matchups.frozen for it in packed] == [{0: snapshot}, {0: None}, {}, {0: snapshot}]
    assert [it.weights["a"] is None for it in packed] == [False, True, True, True]
    for version, got in zip(versions, map(receiver.unpack, packed), strict=True):
        assert (got.weights, got.matchups.frozen) == (version.weights, version.matchups.frozen)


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

    assert [contest[1:5] for contest in result.contests] == [
        ("cat", 7, 0, 0),
        ("cat", 0, 7, 0),
        ("mouse", 0, 7, 0),
    ]
    first = result.contests[0]
    assert first.opponent_mean_return == pytest.approx(first.mean_return * 5 / 8)
    assert result.returns == [length * 8 / 64 for length in result.lengths]
    assert result.statistics()["win_rate"] == 1 / 3
    assert podrace.evaluate(cat, against=mouse).statistics()["loss_rate"] == 1
    assert (
        podrace.evaluate(cat, against=mouse, eval={"max_episode_steps": 2}).contests[0].draws == 10
    )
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
