"""Learner hosts as real processes, joined by jax.distributed on loopback."""

import signal
import socket
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import podrace
from podrace.core.errors import InputError
from podrace.distributed import jax_runtime, launchers, process_group
from podrace.distributed.launchers import Post
from podrace.runs.checkpoints import CheckpointManager
from tests.support import finish, sparse, train, wait_until
from tests.support.clusters import config_file, hosts, only_loopback

ROUND = 128
ENDLESS = {"stop": {"steps": 10**8}, "checkpoint": {"when": "round <= 3"}}


def rounds(run="run"):
    file = Path(run, "metrics.jsonl")
    return len(file.read_text().splitlines()) if file.exists() else 0


def wait_for_round(number, started):
    wait_until(lambda: rounds() >= number or any(it.poll() is not None for it in started), 300)
    assert rounds() >= number, [finish(it, 30).stderr for it in started]


def state(run, step="latest"):
    saved = CheckpointManager(Path(run)).get(step)[0].roles["agent"].state
    return saved.weights | saved.training


def assert_same_to_rounding(found, expected):
    assert found.keys() == expected.keys()
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], atol=1e-5, rtol=1e-4, err_msg=name)


def test_two_hosts_make_one_learners_updates_and_the_loss_of_one_is_resumable(tmp_path):
    file = config_file(tmp_path / "config.yaml", "CartPole-v1", layout={"learners": 2}, **ENDLESS)
    with hosts("train", file, "--run-dir", "run") as (leader, follower):
        alone = train(
            "CartPole-v1", callback=lambda it: it.metrics["round"] == 3 and it.stop(), **ENDLESS
        )
        wait_for_round(4, [leader, follower])
        assert only_loopback([psutil.Process(it.pid) for it in (leader, follower)])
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
        alone, results = train(env, **options), [finish(it, 300) for it in started]
    assert [it.returncode for it in results] == [0, 0], results
    assert_same_to_rounding(state("run"), state(alone))


@pytest.mark.long
def test_slurms_tasks_resume_on_two_devices_each_and_stop_together():
    options = {"rollout": {"lag": 1}, "network": {"memory": "gru", "sequence_length": 4}}
    train("Pendulum-v1", "run", **options)
    alone = podrace.resume(train("Pendulum-v1", **options), stop={"steps": 768}, quiet=True)
    flags = "--steps", 768, "--set", "layout.learners=2", "--set", "layout.devices=a0_l01"

    for said in ("Finished after 768 steps", "has already reached"):
        with hosts("resume", "run", *flags, slurm=True) as started:
            leader, follower = (finish(it, 300) for it in started)
        assert (leader.returncode, follower.returncode) == (0, 0), leader.stderr + follower.stderr
        assert said in leader.stdout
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


def test_an_algorithm_that_cannot_be_averaged_is_refused():
    with pytest.raises(InputError, match="pg learns on one host"):
        train("CartPole-v1", algorithm={"name": "pg"}, layout={"learners": 2})


def test_a_jax_whose_insides_have_changed_is_refused(monkeypatch):
    monkeypatch.delattr("jax._src.xla_bridge.backends_are_initialized")
    with pytest.raises(InputError, match="changed how hosts join"):
        train("CartPole-v1", layout={"learners": 2})


def test_hosts_on_windows_are_sent_to_wsl(monkeypatch):
    monkeypatch.setattr(jax_runtime, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(InputError, match="WSL2"):
        train("CartPole-v1", layout={"learners": 2})


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("gpu7", "gpu7"), ("a,b", "a"), ("n[07-09,12],m", "n07"), ("r[1-2]n[3,4]", "r1n3")],
)
def test_slurms_first_node_leads(monkeypatch, nodes, first):
    given = {"PROCID": "2", "STEP_NUM_TASKS": "3", "STEP_NODELIST": nodes, "JOB_ID": "41"}
    for name, value in given.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    post = launchers.find_post(3)
    assert (post.rank, post.leader[0]) == (2, first)
    with pytest.raises(InputError, match="Start 4 tasks"):
        launchers.find_post(4)


def test_a_host_with_another_secret_is_not_admitted():
    refusals = []

    def intrude(post):
        with pytest.raises(InputError, match="PODRACE_SECRET") as refusal:
            process_group.join(post._replace(rank=1, secret=b"guess"), 60)
        refusals.append(refusal)
        process_group.join(post._replace(rank=2), 60).gather("second")

    def belong(post):
        wait_until(lambda: refusals)
        process_group.join(post._replace(rank=1), 60).gather("first")

    with socket.create_server(("127.0.0.1", 0)) as server:
        post = Post(0, server.getsockname(), b"ours")
        with pytest.raises(InputError, match="host 1, 2 did not join"):
            process_group.admit(server, post, 3, 0.1, 60)
        for work in (intrude, belong):
            threading.Thread(target=work, args=[post], daemon=True).start()
        assert process_group.admit(server, post, 3, 120, 60).gather(0) == [0, "first", "second"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "algorithm"), [("envpool:CartPole-v1", "impala"), ("jax:CartPole-v1", "ppo")]
)
def test_hosts_keep_in_step_with_uneven_rounds_or_compiled_envs(tmp_path, env, algorithm):
    options = {"algorithm": {"name": algorithm, "batch_size": 64}, "stop": {"steps": 20 * ROUND}}
    file = config_file(tmp_path / "config.yaml", env, layout={"learners": 2}, **options)
    with hosts("train", file, "--run-dir", "run") as started:
        for result in (finish(it, 300) for it in started):
            assert result.returncode == 0, result.stderr
    run = podrace.Run("run")
    assert run.summary["transitions"] == 64 * state("run")["updates"] >= 19 * ROUND
    assert run.summary["transitions"] <= run.summary["env_steps"]
