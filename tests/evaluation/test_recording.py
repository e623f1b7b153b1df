"""`eval --record`, and the settings that name what it wrote."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from typer.testing import CliRunner

import podrace
from podrace.cli.main import app
from podrace.config.layers import assignment_layers, file_layer, python_layer
from podrace.config.resolve import resolve
from podrace.config.yaml_writer import to_yaml
from podrace.core.errors import InputError
from podrace.core.seeding import RandomStreams
from podrace.planning.demonstrations import DemoLibrary
from podrace.runs import checkpoints, recordings
from tests.support import train
from tests.support.unity import build
from tests.training.fake_runner import fake_rounds


class Expert(NamedTuple):
    run: podrace.Run
    file: Path


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expert")
    run, file = train("CartPole-v1", folder / "run"), folder / "new folder" / "my $play.safetensors"
    result = CliRunner().invoke(
        app, ["eval", str(run.path), "--episodes", "7", "--record", str(file)]
    )
    assert f"Wrote {file}." in result.output
    return Expert(run, file)


def by_episode(demos, values):
    return np.split(values, np.flatnonzero(demos.last)[:-1] + 1)


def test_a_recording_replays_in_the_env_and_is_the_evaluation(expert):
    run, file = expert
    demos, env = recordings.read(file)["agent"], gym.make("CartPole-v1")
    episodes = by_episode(demos, np.arange(len(demos)))
    assert [*map(len, episodes)] == podrace.evaluate(run.path, episodes=7).lengths
    for seed, rows in zip(RandomStreams(0).seeds("evaluation", range(7)), episodes, strict=True):
        obs, _ = env.reset(seed=seed)
        for row in rows:
            assert (demos.obs[""][row] == obs).all()
            obs, reward, terminated, _, _ = env.step(int(demos.action[row, 0]))
            assert (reward, terminated) == (demos.reward[row], demos.terminated[row])


def test_only_a_recording_is_written_over(expert):
    Path("notes").write_text("mine")
    with pytest.raises(InputError, match="holds something else"):
        podrace.evaluate(expert.run.path, record="notes")
    for episodes in (2, 1):
        podrace.evaluate(expert.run.path, episodes=episodes, record="again")
    assert recordings.read(Path("again"))["agent"].last.sum() == 1
    assert Path("notes").read_text() == "mine"


def test_bad_demonstrations_are_refused_before_there_is_a_folder(expert):
    run, file = expert
    Path("cut").write_bytes(file.read_bytes()[:-9])
    checkpoints.write_arrays(Path("newer"), {"format_version": 2}, {})
    Path("empty").mkdir()
    for env, demos, problem in [
        ("CartPole-v1", "cut", "cut is not a whole podrace recording"),
        ("CartPole-v1", "newer", "newer has format version 2"),
        ("CartPole-v1", "empty", "empty has no .demo or .safetensors files"),
        ("CartPole-v1", run.path / "checkpoints", "is a checkpoint, not a recording"),
        ("Acrobot-v1", file, r"play.safetensors does not fit .* is Box\(6\), not Box\(4\)"),
    ]:
        with pytest.raises(InputError, match=problem):
            train(env, "refused", algorithm={"gail": demos})
    assert not Path("refused").exists()
    with pytest.raises(InputError, match="is a recording, not a checkpoint"):
        podrace.load(file)


def test_a_resume_may_drop_cloning_and_change_a_strength_but_keeps_its_signals(expert):
    algorithm = {"cloning": expert.file.parent, "rnd": True}
    run = train("CartPole-v1", init_from=expert.run.path, algorithm=algorithm)
    for change in ({"rnd": "off"}, {"curiosity": {}}, {"rnd": {"network": {"hidden": 3}}}):
        with pytest.raises(InputError, match="keeps its reward signals"):
            podrace.resume(run.path, algorithm=change, stop={"steps": 640})
    change = {"cloning": False, "rnd": {"strength": 0}}
    last = podrace.resume(run.path, algorithm=change, stop={"steps": 640}, quiet=True).metrics[-1]
    assert last["learn/rnd_reward"] == 0 < last["learn/rnd_value"]
    assert "learn/cloning_loss" not in last
    assert np.isfinite(podrace.load(run.path).value(np.zeros(4)))


def test_each_role_takes_its_own_steps_from_a_recording_of_several(expert):
    demos = recordings.read(expert.file)["agent"]
    doubled = dataclasses.replace(demos, reward=2 * demos.reward)
    recordings.write(Path("both"), {"A": demos, "B": doubled})
    resolved = resolve([python_layer("", {"env": "Env", "algorithm": {"cloning": "both"}})])
    library = DemoLibrary(resolved, {"A": demos.spec, "B": demos.spec}, ())
    assert [library.take(role, demos.spec)["cloning"].reward[0] for role in "AB"] == [1, 2]
    with pytest.raises(InputError, match="has nothing for role 'C'"):
        library.take("C", demos.spec)


@pytest.mark.long
def test_each_role_is_recorded_and_learns_from_its_own_steps():
    shapes = [{"name": "A", "branches": [2]}, {"name": "B", "continuous": 1, "agents": 2}]
    player = f"unity:{build(game='shaped', behaviors=shapes)}"
    small = {"rollout": {"envs": 1, "groups": 1}, "stop": {"steps": 32}}
    run = train(player, **small)
    result = podrace.evaluate(run.path, episodes=6, record="both", stochastic=True)
    first, second = recordings.read(Path("both")).values()
    earned = sorted(rewards.sum() for rewards in by_episode(first, first.reward))
    assert earned == pytest.approx(sorted(result.returns))
    assert second.spec.continuous and abs(second.action).max() == 1
    last = train(player, algorithm={"cloning": "both"}, **small).metrics[-1]
    assert last["roles/A/learn/cloning_loss"] == pytest.approx(np.log(2), 0.05)
    assert last["roles/B/learn/cloning_loss"] > 1


@fake_rounds()
def test_in_a_game_only_our_own_teams_are_recorded():
    run = train("openspiel:tic_tac_toe", stop={"steps": 128})
    result = podrace.evaluate(run.path, episodes=4, against="random", record="games")
    (demos,) = recordings.read(Path("games")).values()
    assert [rewards.sum() for rewards in by_episode(demos, demos.reward)] == result.returns
    assert np.choose(demos.action[:, 0].astype(int), demos.obs["action_mask"].T).all()


def test_paths_are_anchored_to_their_file_and_the_stored_settings_read_back():
    Path("task").mkdir()
    Path("task/a.demo").touch()
    Path("task/c.yaml").write_text(
        "env: Env\nalgorithm: {gail: a.demo, rnd: on, curiosity: {strength: 2}}\n"
        "roles: {B: {algorithm: {gail: off, cloning: {demos: a.demo}}}}"
    )
    flags = assignment_layers(["algorithm.curiosity=on", "algorithm.gail.use_vail=true"])
    config = resolve([file_layer(Path("task/c.yaml")), *flags]).config
    top, own = config.algorithm, config.algorithm_of("B")
    assert top.gail.demos == own.cloning.demos == str(Path("task/a.demo").absolute())
    assert top.gail.use_vail and top.curiosity.strength == 2 and own.rnd and not own.gail
    Path("stored.yaml").write_text(to_yaml(config))
    assert resolve([file_layer(Path("stored.yaml"))]).config == config


def test_ml_agents_signals_become_podraces():
    Path("c.yaml").write_text("""\
behaviors:
  A:
    reward_signals:
      rnd: {encoding_size: 7, gamma: 0.5}
      gail: {demo_path: d, encoding_size: 7, network_settings: {num_layers: 1, memory: {}}}
    behavioral_cloning: {demo_path: d, steps: 100, strength: 0.5, samples_per_update: 9}
  B:
    reward_signals: {extrinsic: {strength: 2}, curiosity: }
    behavioral_cloning: {demo_path: d}
""")
    config = resolve([file_layer(Path("c.yaml"))]).config
    a, b = map(config.algorithm_of, "AB")
    assert (a.reward_scale, a.curiosity, b.reward_scale, b.rnd, b.gail) == (0, None, 2, None, None)
    assert (a.rnd.network.hidden, a.rnd.gamma, a.rnd.learning_rate) == ((7, 7), 0.5, 1e-4)
    assert a.gail.network.hidden == (128,) and not a.gail.network.normalize_observations
    assert a.gail.demos == str(Path("d").absolute()) and b.curiosity.strength == 1
    assert [algorithm.cloning.strength.at(50, 1000) for algorithm in (a, b)] == [0.25, 1]
    assert (a.cloning.samples_per_epoch, b.cloning.samples_per_epoch) == (9, None)
