"""Self-play, team critics and roles learn what they should, and their controls do not."""

import json

import numpy as np
import pytest

import podrace
from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.planning.role_checks import no_teammates_warnings
from tests.support import ROOT, command, train
from tests.support.games import Secret, game_with

SACRIFICE = f"{ROOT}/examples/sacrifice.py:Sacrifice"
LONGER = {"envs": 16, "length": 32, "groups": 1}


def test_self_play_masters_nim_and_its_first_snapshot_does_not():
    """With these piles, the first player can always win."""
    run = train(
        {"id": "openspiel:nim", "kwargs": {"pile_sizes": "1;2;4"}},
        algorithm={"learning_rate": {"start": 0.02}, "minibatch_size": 128},
        network={"hidden": [32]},
        rollout={"envs": 32, "length": 16, "groups": 1},
        self_play={"snapshot_every": 2048, "latest_share": 0.8},
        stop={"steps": 10_240},
    )
    untrained = run.path / "snapshots/player-0000.safetensors"

    def first_players_wins(policy, **options):
        played = podrace.evaluate(policy, against="random", episodes=100, **options)
        return played.contests[0].wins

    assert first_players_wins(run.path) > 85
    assert first_players_wins(untrained, stochastic=True) < 70  # Chance wins half.
    assert run.summary["rating"] > 100  # The first snapshot has 0.


@pytest.mark.long
def test_self_play_beats_random_from_both_seats_and_its_first_snapshot_does_not():
    settings = ["eval.against=random", "eval.every_steps=1e6", "algorithm.epochs=4"]
    settings += ["algorithm.learning_rate=3e-3", "rollout.envs=64", "rollout.length=16"]
    flags = [word for setting in settings for word in ("--set", setting)]
    trained = command(
        "train", "openspiel:tic_tac_toe", "--run-dir", "run", "--steps", 6e4, "--workers", 0, *flags
    )
    assert "Teams: player_0 (1 player, ppo), player_1" in trained.stdout, trained.stderr
    assert "player, learning | return" in trained.stdout
    assert "evaluation won" in trained.stdout
    run = podrace.Run("run")
    assert run.summary["rating"] - run.summary["rating_error"] > 100

    played = command("eval", "run", "--against", "random", "--episodes", 200, "--json")
    first, second = (
        seat["wins"] - seat["losses"] for seat in json.loads(played.stdout)["contests"]
    )
    assert first > 150
    assert second > 70

    untrained = run.path / "snapshots/player-0000.safetensors"
    first, second = podrace.evaluate(untrained, episodes=200, stochastic=True).contests
    assert first.wins - first.losses < 100
    assert second.wins - second.losses < 0


@pytest.mark.long
@pytest.mark.parametrize(("name", "low", "high"), [("poca", 0.9, 1), ("ppo", 0, 0.2)])
def test_only_poca_learns_to_die_for_the_team(name, low, high):
    algorithm = {"name": name, "epochs": 4, "minibatch_size": 512, "learning_rate": 3e-3}
    run = train(SACRIFICE, algorithm=algorithm, rollout=LONGER, stop={"steps": 25_000})
    assert low <= podrace.evaluate(run.path, episodes=50).info["is_success"] <= high


def test_only_a_centralised_critic_knows_what_a_teammate_of_another_role_sees():
    def explained(name):
        run = train(
            Secret,
            roles={"guard": {"algorithm": {"name": name, "learning_rate": 1e-2}}},
            teams={"both": "*"},
            stop={"steps": 2500},
        )
        return run, run.metrics[-1]["roles/guard/learn/explained_variance"]

    run, centralised = explained("mappo")
    assert centralised > 0.9 > 0.1 > explained("ppo")[1]
    with pytest.raises(podrace.InputError, match="reads a whole team"):
        podrace.load(run.path, role="guard").value([0])
    assert podrace.load(run.path, role="scout").value([1]) == pytest.approx(1, abs=0.6)


def test_a_team_critic_with_no_team_draws_a_warning():
    teams = {"guard": {"guard": 1}, "scouts": {"scout": 2}}
    config = resolve([python_layer("", {"env": Secret, "algorithm": "mappo"})]).config
    ((kind, message),) = no_teammates_warnings(config, (), teams)
    assert (kind, message[:12]) == ("no_teammates", "Role 'guard'")


@pytest.mark.long
def test_the_magnet_stops_plain_self_play_from_circling():
    def distance(**magnet):
        """How far the policy strays from the equilibrium, late in the run."""
        plain = {"learning_rate": 1e-2, "entropy_coef": 0, "minibatch_size": 512, "epochs": 4}
        run = train(
            "openspiel:matrix_rps",
            algorithm=plain | magnet,
            rollout=LONGER,
            self_play={"opponents": "latest"},
            stop={"steps": 25_000},
        )
        assert run.summary["alarms"][0]["kind"] == "blind_seats"
        return np.log(3) - np.mean([row["learn/entropy"] for row in run.metrics[-20:]])

    assert distance(magnet_coef=2, magnet_rate=0.1) < 0.01 < 0.05 < distance()


def test_roles_have_their_own_settings_and_a_rare_one_gets_a_batch_that_it_can_fill():
    run = train(
        game_with("Duel", names=["cat", "mouse"], period=16, sizes=[3, 5]),
        algorithm={"gamma": 0.5},
        roles={"cat": {"algorithm": "pg"}, "mouse": {"network": {"hidden": [7]}}},
        self_play={"opponents": "latest"},
        stop={"steps": 17 * 128},
    )
    updates = [row["round"] for row in run.metrics if "roles/mouse/learn/updates" in row]
    assert updates == [8, 16]
    assert podrace.load(run.path, role="mouse")._inference.leaves[0].shape == (5, 7)
    stored = (run.path / "config.yaml").read_text()
    assert stored.count("gamma: 0.5") == stored.count("gamma") == 1

    podrace.resume(run.path, stop={"steps": 25 * 128}, quiet=True)
    assert run.metrics[-1]["roles/mouse/learn/updates"] == 3
    again = train(
        game_with("Duel", names=["cat", "mouse"], period=16, sizes=[3, 5]), init_from=run.path
    )
    assert [alarm["message"][:30] for alarm in again.summary["alarms"]] == [
        "Role 'mouse' never had a full "
    ]


@pytest.mark.long
def test_a_team_critic_in_an_env_of_one_agent_draws_a_warning():
    run = train("CartPole-v1", algorithm={"name": "mappo"}, stop={"steps": 128})
    assert run.summary["alarms"][0]["kind"] == "no_teammates"
