"""`podrace-learn` on the stand-in player: its flags, and the results folder that it writes."""

import json
import signal
import socket
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import yaml

import podrace
from podrace.config.algorithms import POCAConfig
from podrace.core.errors import EnvStopped
from podrace.core.steps import GROUP_REWARD
from podrace.core.transitions import Episodes
from podrace.extend.envs import role_spec
from podrace.training.hooks import RoundReport
from podrace.unity.mlagents.results import ResultsWriter
from podrace.unity.mlagents.summaries import SummaryBuffer, console_line
from tests.support import command, finish, python, wait_until
from tests.support.unity import CONFIGS, build, journal, learn, scalars

SMALL = {
    "max_steps": 3000,
    "summary_freq": 1000,
    "checkpoint_interval": 700,
    "keep_checkpoints": 2,
    "hyperparameters": {"batch_size": 64, "buffer_size": 256, "learning_rate": 0.02, "beta": 1e-3},
    "network_settings": {"hidden_units": 32, "num_layers": 1},
    "reward_signals": {"extrinsic": {"gamma": 0.1}},
}
LESSONS = [
    {
        "name": "A",
        "value": 1,
        "completion_criteria": {"behavior": "Masked", "measure": "progress", "threshold": 0.5},
    },
    {"name": "B", "value": 2},
]
MASKED = {
    "behaviors": {"Masked": SMALL},
    "environment_parameters": {"level": {"curriculum": LESSONS}},
}


@pytest.mark.long
@pytest.mark.parametrize("trainer_type", ["ppo", "poca", "sac"])
def test_counts_that_mean_never_train_until_another_rule_stops_the_run(trainer_type):
    counts = "max_steps", "time_horizon", "summary_freq", "checkpoint_interval", "keep_checkpoints"
    block = dict.fromkeys(counts, 1e20) | {
        "trainer_type": trainer_type,
        "hyperparameters": {"batch_size": 64, "buffer_size": 256},
        "network_settings": SMALL["network_settings"],
    }
    config = {"behaviors": {"Masked": block}, "environment_parameters": {"walls": True}}
    run, _ = learn(config, "--env", build(game="masked"), "--set", "stop.steps=100")
    assert run.summary["status"] == "finished"
    assert any("learn/" in name for name in run.metrics[-1])
    assert [entry["value"] for entry in journal("parameter")] == [1.0]
    assert [entry["waiting"] for entry in journal("reset")] == [0]


def test_a_run_learns_and_writes_ml_agents_results_then_resumes_plays_and_is_explained():
    player = build(game="masked", hybrid=True)
    run, notes = learn(MASKED, "--env", player, "--num-envs", 2, "--seed", 0, "--run-id", "1e5")

    tags = scalars(run.path / "Masked")
    rewards = tags["Environment/Cumulative Reward"]
    assert list(rewards) == [1000, 2000, 3000] and rewards[3000] > 1.25 * rewards[1000]
    assert tags["Environment/Lesson Number/level"] == {1000: 0, 2000: 1, 3000: 1}
    assert tags["Policy/Epsilon"][3000] == pytest.approx(0.1)
    histogram = tags["Environment/Cumulative Reward_hist"][2000]
    assert histogram.sum / sum(histogram.bucket) == pytest.approx(rewards[2000])
    assert {"Losses/Policy Loss", "Policy/Extrinsic Value Estimate", "Hyperparameters"} < set(tags)
    assert any(note.startswith("[INFO] Masked. Step: 2000. Time Elapsed") for note in notes)
    status = json.loads((run.path / "run_logs/training_status.json").read_text())
    kept = [entry["file_path"] for entry in status["Masked"]["checkpoints"]]
    assert sorted(map(str, run.path.glob("Masked/*.onnx"))) == kept and len(kept) == 2
    assert status["level"] == {"lesson_num": 1}
    assert {"Player-0.log", "Player-1.log", "timers.json"} < {
        path.name for path in run.path.glob("run_logs/*")
    }
    assert not run.summary["reproducible"] and not run.summary["reached_target"]
    assert len(journal("handshake")) == 2
    assert ResultsWriter.for_stored_run(run.path, print)
    assert ResultsWriter.for_stored_run(Path("results"), print) is None

    obs = np.random.default_rng(0).random((5, 11), np.float32)
    mask = np.ones((5, 10), np.float32)
    model = onnxruntime.InferenceSession(run.path / "Masked.onnx")
    (values,) = model.run(
        ["deterministic_continuous_actions"], {"obs_0": obs, "action_masks": mask}
    )
    np.testing.assert_allclose(
        values, podrace.load(run).act((obs,), mask=mask)["continuous"], atol=1e-5
    )

    with pytest.raises(podrace.InputError, match=r"already holds a run.* --force"):
        learn(MASKED, "--env", player, "--run-id", "1e5")
    more = "--resume", "--set", "behaviors.Masked.max_steps=5000", "--run-id", "1e5"
    learn(run.path / "configuration.yaml", *more)
    again = scalars(run.path / "Masked")
    assert list(again["Environment/Cumulative Reward"]) == [1000, 2000, 3000, 4000, 5000]
    assert again["Environment/Cumulative Reward"][4000] > 1.25 * rewards[1000]
    assert again["Environment/Lesson Number/level"][4000] == 1
    assert len({event["seed"] for event in journal("handshake")}) == 4

    assert podrace.evaluate(run, episodes=11).episodes == 11
    explained = podrace.explain(run)
    stalled = sum(explained["time_shares"].get(kind, 0) for kind in ("learn", "record")) > 0.85
    assert stalled or "--num-areas" in str(explained["changes"])
    assert "Masked" in podrace.write_report(run).read_text()

    fresh = "--env", player, "--run-id", "next", "--set", "behaviors.Masked.max_steps=1000"
    fresh += "--seed", 0
    started, _ = learn(MASKED, *fresh, "--initialize-from", "1e5")
    assert (
        scalars(started.path / "Masked")["Environment/Cumulative Reward"][1000]
        > 1.25 * rewards[1000]
    )
    (started.path / "notes.txt").touch()
    learn(MASKED, *fresh, "--force", "--set", "behaviors.Masked.hyperparameters.learning_rate=0")
    assert (
        scalars(started.path / "Masked")["Environment/Cumulative Reward"][1000]
        < 1.1 * rewards[1000]
    )
    assert (started.path / "notes.txt").exists() and len(
        [*started.path.glob("Masked/events*")]
    ) == 1

    playing = python(
        "-m", "podrace.cli.learn", run.path / "configuration.yaml", "--inference", "--deterministic"
    )
    try:
        assert "Playing" in playing.stdout.readline()
        assert float(playing.stdout.readline().split()[3]) > 1.25 * rewards[1000]
    finally:
        playing.send_signal(signal.SIGINT)
    assert finish(playing).returncode == 130


@pytest.mark.long
def test_teams_take_turns_with_poca_and_then_one_is_served_frozen():
    player = build(game="teams")
    run, _ = learn(CONFIGS / "teams.yaml", "--env", player, "--seed", 0)
    rows = run.metrics
    turns = [row["roles/Goalie/in_turn"] for row in rows]
    assert np.abs(np.diff(turns)).sum() >= 4
    assert len(journal("reset")) - 2 in (
        np.abs(np.diff(turns)).sum(),
        np.abs(np.diff(turns)).sum() - 1,
    )
    for role in ("Striker", "Goalie"):
        tags = scalars(run.path / role)
        assert set(tags["Self-play/ELO"].values()) != {1200}
        assert {"Environment/Group Cumulative Reward", "Losses/Baseline Loss"} < set(tags)
        entropy = [*tags["Policy/Entropy"].values()]
        assert entropy[-1] < entropy[0] / 2
    learned = np.diff([row["roles/Goalie/transitions"] for row in rows])
    assert not learned[~np.array(turns[:-1], bool)].any()

    striker = yaml.safe_load((CONFIGS / "teams.yaml").read_text())["behaviors"]["Striker"]
    frozen = "--set", f"roles.Goalie.fixed={run.path}", "--run-id", "alone", "--seed", 0
    alone, _ = learn(
        {"behaviors": {"Striker": striker | {"max_steps": 1000}}}, "--env", player, *frozen
    )
    goalie = alone.summary["roles"]["Goalie"]
    assert goalie["transitions"] == 0 and goalie["episodes"] > 0
    assert (
        alone.episodes
        and np.mean([row["return"] for row in alone.episodes if row["role"] == "Goalie"]) > 0.5
    )
    assert [path.name for path in alone.path.glob("*.onnx")] == ["Striker.onnx"]


def test_a_team_summary_separates_the_group_reward_and_shows_the_elo():
    spec = role_spec(gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2))
    summaries = SummaryBuffer("Striker", spec, POCAConfig(reward_scale=2))
    episodes = Episodes(
        env=np.zeros(2, int),
        slot=np.arange(2),
        tick=np.zeros(2, int),
        total_reward=np.array([3.0, 5.0]),
        length=np.array([11, 21]),
        info={GROUP_REWARD: np.array([1.0, 2.0])},
    )
    metrics = {"roles/Striker/elo": 1234.0, "roles/Striker/learn/baseline_loss": 0.25}
    summaries.add(RoundReport(metrics, {"Striker": episodes}, [], None))

    values = summaries.flush(100)

    assert values["Losses/Baseline Loss"] == 0.25
    assert values["Policy/Extrinsic Reward"] == 8
    assert values["Environment/Episode Length"] == 15
    assert values["Environment/Group Cumulative Reward_hist"] == [1, 2]
    assert console_line("Striker", 100, 2, values) == (
        "[INFO] Striker. Step: 100. Time Elapsed: 2.000 s. Mean Reward: 2.500. "
        "Mean Group Reward: 1.500. Training. ELO: 1234.000."
    )
    assert "No episode was completed" in console_line("Striker", 200, 3, summaries.flush(200))


def build_with_late_behavior(name, early_name="Early"):
    """Build a player whose second behavior first appears after 220 steps."""
    shape = {"observations": [{"vector": 11}], "continuous": 1, "branches": [3, 5, 2], "agents": 8}
    return build(
        game="shaped",
        behaviors=[shape | {"name": early_name}, shape | {"name": name, "first_step": 220}],
    )


@pytest.mark.long
def test_a_late_behavior_takes_the_default_settings_and_its_name_stays_text():
    run, _ = learn(
        {"default_settings": SMALL | {"max_steps": 2500}},
        "--env",
        build_with_late_behavior("../checkpoints"),
    )
    assert {path.name for path in run.path.glob("*.onnx")} == {
        "Early.onnx",
        "..%2Fcheckpoints.onnx",
    }
    assert run.summary["roles"]["../checkpoints"]["transitions"] >= 2500
    assert [*Path("results").absolute().iterdir()] == [run.path]

    # A role that only the first weights have does not keep the run going.
    early = {"default_settings": SMALL | {"max_steps": 300}}
    again, _ = learn(
        early,
        "--env",
        build_with_late_behavior("Other"),
        "--initialize-from",
        "ppo",
        "--run-id",
        "again",
    )
    assert again.summary["env_steps"] < 100


def test_a_late_behavior_that_the_file_lacks_ends_the_run_with_its_model_saved():
    player = build_with_late_behavior("Late", early_name="../Early")
    message = r"env has \.\./Early, Late, and the settings have \.\./Early, Lame"
    with pytest.raises(podrace.InputError, match=message):
        learn({"behaviors": {"../Early": SMALL, "Lame": SMALL}}, "--env", player)
    assert podrace.load("results/ppo")
    # The behavior's name is not used as a path.
    assert Path("results/ppo/..%2FEarly.onnx").exists()
    assert [*Path("results").iterdir()] == [Path("results/ppo")]


def test_the_editor_connects_once_and_stopping_it_saves_the_run():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    game = "--game", "masked", "--hybrid", "true", "--fault", "quit", "--fault-at", 200
    editor = python("-m", "standin", "--mlagents-port", port, "--connect-wait-s", 120, *game)
    with pytest.raises(EnvStopped, match="The Unity Editor was stopped"):
        learn(MASKED, "--set", f"env.kwargs.editor_port={port}")
    finish(editor)
    assert podrace.Run("results/ppo").summary["status"] == "interrupted"
    assert Path("results/ppo/Masked.onnx").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--num-envs", "2"], "The Editor is one player"),
        (["--num-envs", "many"], "--num-envs: env_settings.num_envs must be a whole number"),
        (["--resume"], "no run to resume"),
        (["--env", "Nothing"], "no Unity build"),
        (["--initialize-from", "theirs"], "podrace starts only from its own runs"),
        (["--resume", "--run-id", "theirs"], "podrace starts only from its own runs"),
        (
            ["--env", "Player", "--set", "behaviors.Masked.init_path=model.pt"],
            r"a \.pt file can run code",
        ),
        (
            ["--env", "Player", "--set", "behaviors.Masked=null", "--torch-device", "mps"],
            "cpu, cuda or cuda:N",
        ),
    ],
)
def test_bad_flags_are_refused_and_make_no_run(flags, message):
    build(game="masked")
    Path("results/theirs/Masked").mkdir(parents=True)
    Path("results/theirs/Masked/checkpoint.pt").touch()
    with pytest.raises(podrace.InputError, match=message):
        learn(MASKED, *flags)
    assert not [*Path("results").glob("*/config*")]


@pytest.mark.long
def test_ctrl_c_exports_and_podrace_resume_keeps_the_results_up_to_date():
    Path("trainer.yaml").write_text(
        yaml.safe_dump({"default_settings": SMALL | {"max_steps": 10**9}})
    )
    arguments = "trainer.yaml", "--env", build(game="masked"), "--num-envs", 2, "--workers", 2
    process = python("-m", "podrace.cli.learn", *arguments, "--set", "rollout.groups=2")
    wait_until(lambda: any(Path("results").glob("ppo/Masked/*.onnx")))
    process.send_signal(signal.SIGINT)
    assert finish(process).returncode == 130
    model = Path("results/ppo/Masked.onnx").read_bytes()
    steps = podrace.Run("results/ppo").summary["env_steps"]
    assert command("resume", "results/ppo", "--steps", steps + 200).returncode == 0
    assert Path("results/ppo/Masked.onnx").read_bytes() != model


@pytest.mark.long
def test_two_behaviors_that_decide_at_500_to_1_take_turns_and_both_learn():
    config = yaml.safe_load((CONFIGS / "paced.yaml").read_text())
    config["behaviors"]["Fast"]["self_play"] = {"save_steps": 2000, "team_change": 5000}
    config["behaviors"]["Slow"]["self_play"] = {
        "save_steps": 16,
        "team_change": 32,
        "swap_steps": 8,
    }
    config["behaviors"]["Slow"]["max_steps"] = 160
    run, _ = learn(config, "--env", build(game="paced", areas=8), "--seed", 0)
    roles = run.summary["roles"]
    assert roles["Fast"]["decisions_per_step"] > 200 * roles["Slow"]["decisions_per_step"]
    assert min(role["ghost_steps"] for role in roles.values()) > 0
    cues = np.eye(3, dtype=np.float32)
    mask = np.ones((3, 3))
    for role in roles:
        actions = podrace.load(run, role=role).act((cues,), mask=mask)
        assert actions["discrete"].ravel().tolist() == [0, 1, 2]


@pytest.mark.long
def test_scale_varies_an_ml_agents_setting_of_an_ml_agents_file():
    config = MASKED | {"env_settings": {"env_path": str(build(game="masked"))}}
    Path("trainer.yaml").write_text(yaml.safe_dump(config))
    vary = {"behaviors.Masked.hyperparameters.learning_rate": [0.02, 0]}
    study = podrace.scale(
        "trainer.yaml", vary=vary, scores=[0.9], seeds=1, stop={"window": 16}, quiet=True
    )
    assert [cell["scores"][0]["reached"] for cell in study["cells"]] == [1, 0]


@pytest.mark.long
def test_podrace_can_choose_the_learner_by_a_flag_and_resume_it():
    config = {"behaviors": {"Masked": SMALL}}
    run, _ = learn(config, "--env", build(game="masked"), "--auto")
    stored = yaml.safe_load((run.path / "config.yaml").read_text())
    assert stored["auto"]["step_cost"]
    assert stored["network"]["hidden"] != [32]
    assert (run.path / "Masked.onnx").is_file()
    longer = {"behaviors": {"Masked": SMALL | {"max_steps": 5000, "trainer_type": "auto"}}}
    resumed, _ = learn(longer, "--env", build(game="masked"), "--resume")
    assert resumed.summary["transitions"] >= 5000
    again = yaml.safe_load((run.path / "config.yaml").read_text())
    assert (again["rollout"], again["auto"]) == (stored["rollout"], stored["auto"])
