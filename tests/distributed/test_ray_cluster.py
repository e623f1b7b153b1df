"""Actors on real Ray nodes, all of them on this machine's loopback."""

import json
import os
import shutil
import signal
import socket
import threading
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest

import podrace
from examples.fmu.build import COMPILER, build
from podrace.config.schema import LayoutConfig
from podrace.core.errors import InputError, OutOfRestarts, PodraceError
from podrace.core.learner import PolicyVersion
from podrace.core.restarts import RestartBudget, RestartLimit
from podrace.core.seeding import RandomStreams
from podrace.distributed.code_bundle import BundleLocation, PathPickler
from podrace.distributed.ray_cluster import connection
from podrace.distributed.ray_cluster.actor_pool import ActorLost, RayActorPool
from podrace.distributed.ray_cluster.local_node import LocalNode
from podrace.distributed.ray_cluster.weight_store import WeightStore, assemble
from podrace.rollout.weight_sync import WeightSync
from tests.support import (
    alive,
    command_lines,
    env_with,
    finish,
    python,
    settings,
    train,
    wait_until,
)
from tests.support.clusters import config_file, kill_node, only_loopback
from tests.support.fmus import INTEGRATOR
from tests.support.replay import replays, train_replay

LOTTERY = """
import os, time
import gymnasium, numpy as np

class Lottery(gymnasium.Env):
    "Each step is an episode, whose return is a number that no other has."
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prize, log, trap=""):
        import lottery_rules
        self.prize, self.trap = lottery_rules.read(prize), trap
        open(os.path.join(log, str(os.getpid())), "w").write(__file__)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 100 + self.np_random.normal(size=4), {}

    def step(self, action):
        if self.trap and os.path.exists(self.trap):
            os.rename(self.trap, self.trap + ".sprung")
            time.sleep(1000)
        return np.zeros(4), self.prize * action + self.np_random.random(), True, False, {}
"""


@pytest.fixture(scope="module", autouse=True)
def _token():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", os.urandom(16).hex())
        yield


@pytest.fixture(scope="module")
def head(_token):
    """The address of one node, as `cluster: true` starts it. The tests' runs share its driver."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection, "usable_cpus", lambda: 1)
        with connection.connect_to_cluster(LayoutConfig(cluster=True)) as cluster:
            yield cluster.ray.get_runtime_context().gcs_address


@pytest.fixture
def lottery(tmp_path):
    (project := tmp_path / "my project").mkdir()
    (tmp_path / "log").mkdir()
    (project / "lottery.py").write_text(LOTTERY)
    (project / "lottery_rules.py").write_text("read = lambda path: float(open(path).read())")
    (project / "prize.txt").write_text("10")
    kwargs = {"prize": str(project / "prize.txt"), "log": str(tmp_path / "log")}
    return {"id": f"{project / 'lottery.py'}:Lottery", "kwargs": kwargs}


def living_processes(pids):
    processes = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(pid))
    return list(filter(alive, processes))


def test_central_inference_on_a_node_collects_what_the_trainer_would_and_stays_on_loopback(head):
    """Env 5 raises once, so the node also has a restart to report."""
    kwargs = {"fault": "raise", "victim": RandomStreams(0).seeds("env", range(8))[5]}
    env = {"id": "tests.support.restart_envs:StepCounter", "kwargs": kwargs}
    seen = {}

    def look_at_the_processes(progress):
        if progress.metrics["round"] == 2:
            processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
            seen["only loopback"] = only_loopback(processes)
            seen["dashboard"] = any("dashboard.py" in line for line in command_lines(processes))

    here = train_replay(env, rollout={"lag": 1})
    layout = {"cluster": head, "workers": 1, "inference": "central"}
    there = train_replay(env, rollout={"lag": 1}, layout=layout, callback=look_at_the_processes)

    np.testing.assert_equal(replays(there), replays(here))
    assert there.summary["restarts"] == 1
    assert "planted" in (there.path / "faults.log").read_text()
    assert there.summary["layout"]["cluster"] == head
    assert podrace.explain(there)["threads"]["worker 0"]["env"] > 0
    assert seen == {"only loopback": True, "dashboard": False}


@pytest.mark.long
def test_a_resume_on_the_cluster_gives_the_weights_of_one_here(head):
    options = {"rollout": {"lag": 1}, "eval": {"every_steps": 512, "episodes": 1}}
    shutil.copytree(train("CartPole-v1", "here", **options), "there")
    layout = {"cluster": head, "workers": 1, "inference": "local"}

    here = podrace.resume("here", stop={"steps": 1536}, quiet=True)
    there = podrace.resume("there", stop={"steps": 1536}, layout=layout, quiet=True)

    assert there.summary["weights_sha256"] == here.summary["weights_sha256"]
    assert there.summary["evaluation"] == here.summary["evaluation"]
    assert podrace.explain(there)["threads"]["worker 0"]["env"] > 0


@pytest.mark.long
def test_a_lost_nodes_work_moves_with_the_users_code_and_no_step_counts_twice(head, lottery):
    with closing(LocalNode(4, head)) as doomed:

        def kill_the_node(progress):
            if progress.metrics["round"] == 4:
                shutil.rmtree("my project")  # The new worker has only what the trainer sends.
                workers = [int(file.name) for file in Path("log").iterdir()]
                threading.Thread(target=kill_node, args=[doomed]).start()
                wait_until(lambda: not living_processes(workers))

        run = train(
            lottery,
            layout={"cluster": head, "workers": 1, "inference": "local"},
            network={"normalize_observations": False, "activation": "tanh"},
            algorithm={"learning_rate": 0.003},
            stop={"steps": 128 * 8},
            callback=kill_the_node,
        )

    assert run.summary["restarts"] == 1
    returns = [row["return"] for row in run.episodes]
    assert len(set(returns)) == len(returns) == run.summary["transitions"] == 128 * 8
    assert max(row["learn/behaviour_kl"] for row in run.metrics) < 1e-6
    assert run.metrics[0]["learn/kl"] > 1e-4, "stale weights would have shown"
    env_files = [file.read_text() for file in Path("log").iterdir()]
    copies = [path for path in env_files if "podrace-" in path]
    assert len(copies) == 1
    assert not Path(copies[0]).exists()


def test_a_lost_node_costs_one_restart_and_an_abandoned_round_costs_its_own():
    small, large = (connection.Node(name, "", cpus, 0, 0) for name, cpus in [("s", 1), ("l", 8)])
    cluster = mock.Mock(nodes=lambda: [small, large])
    cluster.ray.wait.return_value = [], []
    cluster.ray.get.return_value = ["an env raised"], None
    cluster.ray.exceptions.GetTimeoutError = TimeoutError
    budget = RestartBudget(RestartLimit(5))
    pool = RayActorPool(cluster, LayoutConfig(), budget)

    lost = [pool.start(name, workers=1) for name in "ab"]
    new = [pool.replace(handle, ActorLost("the node is gone")) for handle in lost]
    pool.charge_restarts(new[0])

    assert [handle.node for handle in lost + new] == [large, large, small, small]
    assert budget.fetch() == ["the node is gone", "an env raised"]


def test_weights_are_stored_once_a_version_and_sent_only_to_those_who_lack_them():
    object_store = []

    def put(data):
        object_store.append(data)
        return len(object_store) - 1

    weight_store = WeightStore(put, PathPickler(frozenset()), max_lag=0)

    def send(version, sender, receiver):
        outline, references = weight_store.split(sender.pack(version))
        stored = [object_store[reference] for reference in references]
        arrived = receiver.unpack(assemble(outline, stored, BundleLocation()))
        np.testing.assert_equal(arrived.weights, version.weights)
        return references

    unchanged = {"w": np.zeros(3)}
    first = PolicyVersion(0, {"a": {"w": np.ones(3)}, "b": unchanged})
    second = PolicyVersion(1, {"a": {"w": np.full(3, 2.0)}, "b": unchanged})
    workers = [(WeightSync(), WeightSync()) for _ in range(3)]
    assert [send(first, sender, receiver) for sender, receiver in workers] == [[0, 1]] * 3
    assert [send(second, sender, receiver) for sender, receiver in workers] == [[2]] * 3
    assert send(second, WeightSync(), WeightSync()) == [2, 1]


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [("closed", "no Ray cluster answers"), ("mute", "nothing came"), ("web", "not a Ray cluster")],
)
def test_a_cluster_that_does_not_answer_is_refused(kind, complaint):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if kind != "closed":
            server.listen()

        def answer():
            with server.accept()[0] as client:
                client.recv(100)
                client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        if kind == "web":
            threading.Thread(target=answer).start()
        layout = {"cluster": f"127.0.0.1:{server.getsockname()[1]}", "workers": 1}
        with pytest.raises(InputError, match=complaint):
            train("CartPole-v1", layout=layout | {"start_timeout_s": 0.2 if kind == "mute" else 60})
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("layout", "complaint"),
    [
        ({"cluster": "no port"}, "HOST:PORT"),
        ({"cluster": "127.0.0.1:70000"}, "HOST:PORT"),
        ({"cluster": True, "workers": 0}, "runs its envs in workers"),
    ],
)
def test_bad_settings_are_refused(layout, complaint):
    with pytest.raises(InputError, match=complaint):
        train("CartPole-v1", layout=layout)


@pytest.mark.long
@pytest.mark.parametrize(("inference", "workers"), [("local", 2), ("central", 3)])
def test_many_roles_learn_the_same_on_a_cluster(head, inference, workers):
    def weights(**layout):
        options = {"algorithm": {"batch_size": 32, "minibatch_size": 16}, "layout": layout}
        return train("tests.support.counting:Counting", **options).summary["weights_sha256"]

    assert weights(cluster=head, workers=workers, inference=inference) == weights()


@pytest.mark.long
@pytest.mark.parametrize("inference", ["local", "central"])
def test_a_hang_on_a_node_meets_the_deadline(head, lottery, inference):
    lottery["kwargs"]["trap"] = str(trap := Path("trap").resolve())
    run = train(
        lottery,
        layout={"cluster": head, "workers": 1, "inference": inference, "step_timeout_s": 5},
        callback=lambda progress: progress.metrics["round"] == 1 and trap.touch(),
    )
    assert (run.summary["status"], run.summary["restarts"]) == ("finished", 1)
    assert "Worker 0 hung for 5 s in step" in (run.path / "faults.log").read_text()


@pytest.mark.long
@pytest.mark.parametrize("inference", ["local", "central"])
def test_the_round_that_spends_the_budget_has_its_restarts_logged(head, inference):
    kwargs = {
        "fault": "raise",
        "victim": None,
        "healthy_until": str(Path("run/summary.json").resolve()),
    }
    with pytest.raises(OutOfRestarts, match=r"(?s)max_restarts is 3.*planted$"):
        train(
            {"id": "tests.support.restart_envs:StepCounter", "kwargs": kwargs},
            run_dir="run",
            layout={"cluster": head, "workers": 1, "inference": inference},
            faults={"max_restarts": 3},
            stop={"steps": 10**5},
        )
    assert podrace.Run("run").summary["restarts"] == 3
    assert Path("run/faults.log").read_text().count("--- Restart") == 3


def test_a_ray_whose_private_api_has_changed_is_refused_in_a_line(tmp_path, monkeypatch):
    (tmp_path / "ray.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(PodraceError, match=r"Install Ray 2\.61") as refusal:
        LocalNode(1)
    assert "Traceback" not in str(refusal.value)


@pytest.mark.long
def test_a_scripts_lambda_and_network_run_on_a_local_ray_that_ctrl_c_ends(tmp_path):
    options = settings(layout={"cluster": True, "workers": 1}, stop={"steps": 10**9})
    Path("script.py").write_text(f"""
import equinox as eqx, gymnasium, podrace
def torso(features, key):
    return eqx.nn.Linear(4, 8, key=key)
options = {options!r}
options["network"]["custom"] = torso
if __name__ == "__main__":
    podrace.train(lambda: gymnasium.make("CartPole-v1"), run_dir="run", **options)
""")
    trainer, metrics = python("script.py", start_new_session=True), Path("run/metrics.jsonl")
    try:
        wait_until(
            lambda: trainer.poll() is not None or (metrics.exists() and metrics.read_text()), 300
        )
        assert trainer.poll() is None, trainer.stderr.read()
        started = psutil.Process(trainer.pid).children(recursive=True)
        assert only_loopback(started)
        os.killpg(trainer.pid, signal.SIGINT)
    finally:
        result = finish(trainer)
    assert "Saved" in result.stdout
    assert json.loads(Path("run/summary.json").read_text())["status"] == "interrupted"
    wait_until(lambda: not living_processes(process.pid for process in started))


@pytest.mark.long
def test_ray_starts_the_other_learner_hosts(head, tmp_path):
    layout = {"cluster": head, "learners": 2}
    file = config_file(tmp_path / "config.yaml", env_with("Noise", generator="own"), layout=layout)

    result = finish(python("-m", "podrace", "train", file, "--run-dir", "run"), 300)

    assert result.returncode == 0, result.stderr
    assert {row["env"] for row in podrace.Run("run").episodes} == set(range(8))


@pytest.mark.long
@pytest.mark.skipif(COMPILER is None, reason="there is no C compiler to build FMUs with")
def test_an_fmu_and_its_reward_reach_a_node_that_has_neither(head, tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (project / "rules.py").write_text("reward = lambda values: -abs(values['x'])")
    kwargs = {"inputs": {"u": [-1, 1]}, "outputs": "x", "reward": f"{project}/rules.py:reward"}
    model = build(project / "model.fmu", INTEGRATOR, 2, canBeInstantiatedOnlyOncePerProcess=False)
    env, start = {"id": str(model), "kwargs": kwargs}, RayActorPool.start
    here = train(env)

    def start_without_the_files(*arguments):
        shutil.rmtree(project)
        return start(*arguments)

    monkeypatch.setattr(RayActorPool, "start", start_without_the_files)
    there = train(env, layout={"cluster": head, "workers": 1, "inference": "local"})

    assert there.summary["weights_sha256"] == here.summary["weights_sha256"]
