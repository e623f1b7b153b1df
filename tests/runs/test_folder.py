import json
import struct
from pathlib import Path

import pytest
from tensorboardX.proto.event_pb2 import Event

import podrace
from tests.support import env_with, train
from tests.support.replay import train_replay


def read_events(run):
    """Parse a run's TensorBoard file. Each record is a length, a CRC, an event and another CRC."""
    data = next(run.path.glob("events.out.tfevents.*")).read_bytes()
    events = []
    while data:
        (size,) = struct.unpack_from("<Q", data)
        events.append(Event.FromString(data[12 : 12 + size]))
        data = data[16 + size :]
    return events


def test_the_summary_the_logs_and_tensorboard_agree():
    run = train("CartPole-v1", stop={"window": 5})

    summary = run.summary
    last = run.metrics[-1]
    expected = {
        "format_version": 1,
        "status": "finished",
        "env_steps": 512,
        "reached_target": False,
        "alarms": [],
    }
    assert {key: summary[key] for key in expected} == expected
    assert summary["bottleneck"] in ("env", "inference", "learner", "transfer", "balanced")
    assert (
        summary["mean_return"]
        == sum(row["return"] for row in run.episodes[-5:]) / 5
        == last["mean_return"]
    )
    assert sum(summary["time_shares"].values()) == pytest.approx(1)
    assert last["seconds"] - 0.02 <= sum(summary["time_s"].values()) <= summary["seconds"]
    names = "entropy kl clip_fraction explained_variance policy_loss value_loss grad_norm"
    assert {f"learn/{name}" for name in names.split()} <= last.keys()

    events = read_events(run)
    values = {value.tag: value.simple_value for value in events[-1].summary.value}
    assert (events[-1].step, values["mean_return"]) == (512, pytest.approx(last["mean_return"]))


def test_the_saved_config_is_a_target_that_repeats_the_run():
    run = train(
        env_with("Masked", source="method"),
        seed=3,
        algorithm={"clip_range": {"start": 0.3, "end": 0.1}},
    )
    again = podrace.train(run.path / "config.yaml", quiet=True)
    assert again.path != run.path
    assert again.summary["weights_sha256"] == run.summary["weights_sha256"]


def test_episodes_are_thinned_visibly_and_statistics_are_not():
    run = train_replay(env_with("Corridor", length=1), metrics={"max_episodes_per_round": 32})
    assert [row["episode"] for row in run.episodes] == list(range(0, 512, 4))
    assert run.summary["episodes"] == 512


def test_no_run_or_other_file_is_overwritten():
    run = train_replay("CartPole-v1", run_dir="run")
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("precious")

    for path, message in [
        ("run", "already holds a run"),
        ("mine", "not an empty folder"),
        ("mine/config.yaml", "not an empty folder"),
        ("mine/config.yaml/below", "cannot be created"),
    ]:
        with pytest.raises(podrace.InputError, match=message):
            train("CartPole-v1", path)

    assert before == {path: path.read_bytes() for path in before}
    assert Path("mine/config.yaml").read_text() == "precious"


def test_a_run_has_one_writer():
    def try_to_resume(progress):
        with pytest.raises(podrace.InputError, match="Another process"):
            podrace.resume(progress.path)
        progress.stop()

    assert (
        train_replay("CartPole-v1", callback=try_to_resume).summary["stop_reason"] == "the callback"
    )


def test_special_characters_are_safe_in_a_run_name_and_an_info_key():
    key = 'a "quoted" \\ key'

    def make():
        import gymnasium

        class Tagged(gymnasium.Wrapper):
            def step(self, action):
                return *self.env.step(action)[:4], {key: 2}

        return Tagged(gymnasium.make("CartPole-v1"))

    run = train_replay(make, name="../../s3: [x] $(y)", metrics={"info_keys": [key]})
    assert run.path.parent == Path("runs").absolute()
    assert json.loads((run.path / "episodes.jsonl").read_text().splitlines()[0])[f"info/{key}"] == 2
