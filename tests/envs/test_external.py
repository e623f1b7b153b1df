"""The base classes for simulator processes, under a second simulator that is not Unity."""

import contextlib
import dataclasses
import functools
import json
import pickle
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium import spaces

from podrace.config import targets
from podrace.config.layers import target_layer
from podrace.config.resolve import resolve
from podrace.core.errors import EnvError, InputError
from podrace.core.heartbeat import Heartbeat
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Deciding, Report
from podrace.envs.external.envs import ExternalEnvs, RestartRule
from podrace.envs.external.factory import ExternalFactory
from podrace.envs.external.ports import free_address
from podrace.envs.external.process import LaunchSettings, SimulatorProcess
from podrace.envs.gym_conversion import convert_space
from podrace.envs.source import EnvSource
from tests.support import command_lines

PROGRAM = str(Path(__file__).with_name("toy_simulator.py"))
SPEC = RoleSpec(
    convert_space(spaces.Box(0, np.inf, (2,)), "observation"),
    convert_space(spaces.Discrete(2), "action"),
)


class LineServer:
    def __init__(self, address):
        self._listener = socket.create_server((address.hosts[0], address.port))
        self._connection = None

    def receive(self, timeout_s):
        with contextlib.suppress(OSError):
            if self._connection is None:
                self._listener.settimeout(timeout_s)
                self._connection, _ = self._listener.accept()
            self._connection.settimeout(timeout_s)
            if line := self._connection.recv(1024):
                return line
            self._connection.close()  # From now on, wait on the listener.
            self._connection = None
        return None

    def send(self, message):
        self._connection.sendall(message + b"\n")

    def request_quit(self, timeout_s):
        if self._connection:
            self.send(b'"quit"')
        return self._connection is not None

    def close(self):
        for opened in filter(None, (self._connection, self._listener)):
            opened.close()


class ToyProcess(SimulatorProcess):
    editor_prompt = "Run the toy."
    port_advice = "Choose another base_port."

    def __init__(self, settings, fault, index):
        super().__init__(f"Toy {index}", index, settings)
        self._fault = fault

    def send(self, request):
        self._server.send(json.dumps(request).encode())

    def _listen(self, address):
        return LineServer(address)

    def _arguments(self, port, log):
        return ["-S", PROGRAM, str(port), str(log), self._fault]

    def _decode(self, data):
        return json.loads(data)

    def _describe_timeout(self):
        return "did not answer"


class ToyEnvs(ExternalEnvs):
    def __init__(self, settings, fault, envs, heartbeat):
        new_process = functools.partial(ToyProcess, settings, fault)
        super().__init__(new_process, envs, heartbeat, [RestartRule("max_restarts", 1)])
        self.roles["agent"] = SPEC

    def _send_reset(self, env, seed):
        process = self._processes[env]
        if process.seed is None:
            process.receive()
            process.seed = seed
        process.send({"seed": seed % 1000})

    def _send_actions(self, actions):
        for process in self._processes:
            process.send({})

    def _read_step(self, answers):
        obs = np.float32([(message["count"], message["seed"]) for _, message in answers])
        envs = np.arange(self.num_envs, dtype=np.int32)
        deciding = Deciding(envs, np.zeros_like(envs), {"": obs}, np.zeros(len(envs)))
        return {"agent": Report(None, deciding)}, ()


class ToyFactory(ExternalFactory):
    def __init__(self, resolved):
        kwargs = dict(resolved.config.env.kwargs)
        self._fault = kwargs.pop("fault", "")
        settings = LaunchSettings(Path(sys.executable), editor_port=0, base_port=None, timeout_s=60)
        super().__init__(resolved, settings._replace(**kwargs))

    def _launch(self, settings, envs, heartbeat):
        return ToyEnvs(settings, self._fault, envs, heartbeat)


@pytest.fixture(autouse=True)
def _toy_is_registered_and_leaves_no_process(monkeypatch):
    factory = targets.EntryPoint(f"{__name__}:ToyFactory")
    kind = targets.TargetKind(name="Toy", prefix="toy:", factory=factory)
    monkeypatch.setattr(targets, "KINDS", (*targets.KINDS, kind))
    yield
    assert not toy_command_lines()


def toy_command_lines():
    return [line for line in command_lines(psutil.Process().children()) if PROGRAM in line]


def toy_source(**kwargs):
    return EnvSource.find(resolve([target_layer({"id": "toy:", "kwargs": kwargs})]))


def open_toys(envs=range(1), **kwargs):
    return closing(toy_source(**kwargs).open(Heartbeat(), envs, 0))


def play(env, seeds, steps):
    return [env.reset(seeds), *(env.step({}) for _ in range(steps))]


def observed(step):
    return step.reports["agent"].deciding.obs[""].tolist()


def test_each_process_has_its_own_seed_and_log_and_is_asked_to_quit():
    with open_toys(range(4, 6), log_folder="logs") as env:
        assert observed(play(env, [7, 8], steps=2)[-1]) == [[2, 7], [2, 8]]
    logs = {log.name: log.read_text() for log in Path("logs").iterdir()}
    assert logs == {"Player-4.log": "asked to quit", "Player-5.log": "asked to quit"}


def test_a_crashed_process_is_replaced_on_another_seed():
    with open_toys(fault="crash_once") as env:
        *_, crash, after = play(env, [7], steps=4)
    assert [restart.reason for restart in crash.restarts] == ["Toy 0 exited with status 3."]
    [[count, seed]] = observed(after)
    assert count == 1 and seed != 7 and not after.restarts


def test_past_the_restart_limit_the_error_names_the_setting_and_quotes_the_log():
    message = "status 3. It is not restarted, as max_restarts is 1.\nIts log ends:\nout of cheese"
    with open_toys(fault="crash") as env, pytest.raises(EnvError, match=message):
        play(env, [7], steps=6)


def test_a_hung_process_is_killed_and_replaced():
    with open_toys(fault="hang", timeout_s=2) as env:
        last = play(env, [7], steps=3)[-1]
        assert len(toy_command_lines()) == 1
    assert [restart.reason for restart in last.restarts] == ["Toy 0 did not answer."]


def test_a_port_is_the_base_port_plus_the_index_of_the_env():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"Port {port} cannot .* Choose another base_port"):
            open_toys(range(2, 3), base_port=port - 2)


def test_a_simulator_in_its_editor_is_waited_for_but_not_for_ever(capsys):
    port = free_address(None).port
    with open_toys(executable=None, editor_port=port, timeout_s=60) as env:
        assert capsys.readouterr().err == f"Listening on port {port}. Run the toy.\n"
        with subprocess.Popen([sys.executable, "-S", PROGRAM, str(port), "editor.log"]) as editor:
            assert observed(play(env, [7], steps=1)[-1]) == [[1, 7]]
            env.close()
    assert editor.returncode == 0
    with (
        open_toys(executable=None, editor_port=port, timeout_s=0.1) as env,
        pytest.raises(EnvError, match="Toy 0 did not answer"),
    ):
        env.reset([7])


def test_the_run_reuses_the_probed_processes_but_evaluation_and_workers_do_not():
    source = toy_source()
    with closing(source.factory):
        probe = source.factory.probe(Heartbeat(), source, 2, RandomStreams(0), (), lambda: None)
        assert (list(probe.roles), probe.width) == (["agent"], 2)
        probed = toy_command_lines()
        for other in (
            dataclasses.replace(source, for_evaluation=True),
            pickle.loads(pickle.dumps(source)),
        ):
            with closing(other.open(Heartbeat(), range(2), 0)) as env:
                env.reset([0, 1])
                assert len(toy_command_lines()) == 4
        with closing(source.open(Heartbeat(), range(2), 0)):
            assert toy_command_lines() == probed
