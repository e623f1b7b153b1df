"""Learner hosts as real processes, joined by jax.distributed on loopback."""

import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import podrace
from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.core.errors import InputError
from podrace.core.heartbeat import Heartbeat
from podrace.core.seeding import RandomStreams
from podrace.distributed import jax_runtime
from podrace.distributed.host_checks import check_equal_shares
from podrace.envs.probe import probe_env
from podrace.envs.source import EnvSource
from podrace.runs.checkpoints import CheckpointManager
from tests.support import finish, settings, sparse, train, wait_until
from tests.support.clusters import config_file, hosts, only_loopback

ROUND = 128
ENDLESS = {"stop": {"steps": 10**8}, "checkpoint": {"when": "round <= 3"}}
PPO_SUBCLASS = """
from podrace.algorithms.ppo import PPO

class MyPPO(PPO):
    class Settings(PPO.Settings):
        unused: int = 0
"""


def rounds_logged():
    file = Path("run/metrics.jsonl")
    return len(file.read_text().splitlines()) if file.exists() else 0


def wait_for_round(number, started):
    def any_has_exited():
        return any(process.poll() is not None for process in started)

    wait_until(lambda: rounds_logged() >= number or any_has_exited(), 300)
    assert rounds_logged() >= number, [finish(process, 30).stderr for process in started]


def state(run, step="latest"):
    saved = CheckpointManager(Path(run)).get(step)[0].roles["agent"].state
    return saved.weights | saved.training


def assert_same_to_rounding(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in actual.items():
        np.testing.assert_allclose(values, expected[name], atol=1e-5, rtol=1e-4, err_msg=name)


def test_two_hosts_make_one_learners_updates_and_the_loss_of_one_is_resumable(tmp_path):
    """The hosts run a user's subclass of PPO, from a file, and the single learner runs PPO."""
    (tmp_path / "mine.py").write_text(PPO_SUBCLASS)
    algorithm = settings()["algorithm"] | {"name": f"{tmp_path / 'mine.py'}:MyPPO"}
    options = {"layout": {"learners": 2}, "algorithm": algorithm, **ENDLESS}
    file = config_file(tmp_path / "config.yaml", "CartPole-v1", **options)
    alone = train(
        "CartPole-v1",
        callback=lambda progress: progress.metrics["round"] == 3 and progress.stop(),
        **ENDLESS,
    )
    with hosts("train", file, "--run-dir", "run") as (leader, follower):
        wait_for_round(4, [leader, follower])
        assert only_loopback([psutil.Process(leader.pid), psutil.Process(follower.pid)])
        follower.kill()
        result = finish(leader)

    for step in (ROUND, 3 * ROUND):
        assert_same_to_rounding(state("run", step), state(alone, step))
    run = podrace.Run("run")
    for name in ("mean_return", "episodes", "transitions", "learn/value_loss", "learn/kl"):
        assert run.metrics[2][name] == pytest.approx(alone.metrics[2][name], rel=1e-3), name
    assert (result.returncode, run.summary["status"]) == (1, "failed"), result.stderr
    assert "Learner host 1 was lost" in result.stderr
    assert "Traceback" not in result.stderr
    steps = run.summary["env_steps"]
    assert state("run")["updates"] == steps // ROUND
    resumed = podrace.resume(run, layout={"learners": 1}, stop={"steps": steps + ROUND}, quiet=True)
    assert resumed.metrics[-1]["learn/updates"] == steps // ROUND + 1


@pytest.mark.long
def test_two_hosts_share_signals_and_cloning(tmp_path):
    demos = sparse.record(tmp_path / "demos", sparse.Homing(), sparse.homing_expert, 3)
    options = {"algorithm": {"rnd": {}, "gail": demos, "cloning": demos}, "stop": {"steps": 384}}
    env = f"{sparse.__name__}:Homing"
    file = config_file(tmp_path / "config.yaml", env, layout={"learners": 2}, **options)
    with hosts("train", file, "--run-dir", "run") as started:
        alone = train(env, **options)
        results = [finish(process, 300) for process in started]
    assert [result.returncode for result in results] == [0, 0], results
    assert_same_to_rounding(state("run"), state(alone))


@pytest.mark.long
def test_slurms_tasks_resume_on_two_devices_each_and_stop_together():
    options = {"rollout": {"lag": 1}, "network": {"memory": "gru", "sequence_length": 4}}
    train("Pendulum-v1", "run", **options)
    alone = podrace.resume(train("Pendulum-v1", **options), stop={"steps": 768}, quiet=True)
    flags = "--steps", 768, "--set", "layout.learners=2", "--set", "layout.devices=a0_l01"

    for message in ("Finished after 768 steps", "has already reached"):
        with hosts("resume", "run", *flags, slurm=True) as started:
            leader, follower = (finish(process, 300) for process in started)
        assert (leader.returncode, follower.returncode) == (0, 0), leader.stderr + follower.stderr
        assert message in leader.stdout
    assert_same_to_rounding(state("run"), state(alone))


@pytest.mark.long
@pytest.mark.parametrize(
    ("victim", "number", "statuses", "ending"),
    [
        (1, signal.SIGTERM, [143, 0], "interrupted"),
        (1, signal.SIGSTOP, [1, None], "failed"),
        (0, signal.SIGKILL, [-9, 1], "running"),
    ],
)
def test_whatever_ends_one_host_ends_all(tmp_path, victim, number, statuses, ending):
    layout = {"learners": 2, "step_timeout_s": 15}
    file = config_file(tmp_path / "config.yaml", "CartPole-v1", layout=layout, **ENDLESS)
    with hosts("train", file, "--run-dir", "run") as started:
        wait_for_round(4, started)
        started[victim].send_signal(number)
        for process, status in zip(started, statuses, strict=True):
            if status is not None:
                result = finish(process)
                assert result.returncode == status, result.stderr
    assert podrace.Run("run").summary["status"] == ending
    assert state("run")["updates"] >= 3


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "algorithm", "complaint"),
    [
        ("tests.support.counting:Counting", {}, "one role"),
        ("CartPole-v1", {"batch_size": 101, "minibatch_size": 50}, "equal shares"),
    ],
)
def test_every_host_refuses_what_cannot_be_shared(tmp_path, env, algorithm, complaint):
    file = config_file(tmp_path / "config.yaml", env, layout={"learners": 2}, algorithm=algorithm)
    with hosts("train", file, "--run-dir", "run") as started:
        for result in map(finish, started):
            assert (result.returncode, complaint in result.stderr) == (2, True), result.stderr
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("env", "changes", "complaint"),
    [
        ("tests.support.counting:Counting", {}, "one role"),
        (
            "CartPole-v1",
            {"rollout": {"envs": 9, "groups": 3}},
            r"make rollout.groups \(3\)",
        ),
        ("CartPole-v1", {"algorithm": {"batch_size": 101}}, r"make the batch \(101\) a multiple"),
    ],
)
def test_a_run_that_cannot_be_shared_equally_is_refused(env, changes, complaint):
    options = settings(env=env, layout={"learners": 2}, **changes)
    resolved = resolve([python_layer("test", options)])
    probe = probe_env(Heartbeat(), EnvSource.find(resolved), 1, RandomStreams(0), False)
    with pytest.raises(InputError, match=complaint):
        check_equal_shares(resolved, resolved.config, probe, devices=1)


@pytest.mark.parametrize("name", ["pg", "tests.support.replay:Replay"])
def test_an_algorithm_that_cannot_be_averaged_is_refused(name):
    message = f"{name} learns on one host. These can use more: ppo, impala, a2c, mappo, poca."
    with pytest.raises(InputError, match=message):
        train("CartPole-v1", algorithm={"name": name}, layout={"learners": 2})


def test_a_jax_whose_private_api_has_changed_is_refused(monkeypatch):
    monkeypatch.delattr("jax._src.xla_bridge.backends_are_initialized")
    with pytest.raises(InputError, match="changed how hosts join"):
        train("CartPole-v1", layout={"learners": 2})


def test_hosts_on_windows_are_sent_to_wsl(monkeypatch):
    monkeypatch.setattr(jax_runtime, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(InputError, match="WSL2"):
        train("CartPole-v1", layout={"learners": 2})


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "algorithm"), [("envpool:CartPole-v1", "impala"), ("jax:CartPole-v1", "ppo")]
)
def test_hosts_keep_in_step_with_uneven_rounds_or_compiled_envs(tmp_path, env, algorithm):
    options = {"algorithm": {"name": algorithm, "batch_size": 64}, "stop": {"steps": 20 * ROUND}}
    file = config_file(tmp_path / "config.yaml", env, layout={"learners": 2}, **options)
    with hosts("train", file, "--run-dir", "run") as started:
        for result in (finish(process, 300) for process in started):
            assert result.returncode == 0, result.stderr
    run = podrace.Run("run")
    assert run.summary["transitions"] == 64 * state("run")["updates"] >= 19 * ROUND
    assert run.summary["transitions"] <= run.summary["env_steps"]
