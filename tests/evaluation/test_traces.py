"""Traces of envs that have no named variables, and the parameters in episodes.jsonl."""

from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import podrace
from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.core.errors import InputError
from podrace.core.heartbeat import Heartbeat
from podrace.core.traces import Column, EpisodeTrace
from podrace.envs.source import EnvSource
from podrace.evaluation.trace_file import check_trace_file, write_trace
from tests.support import train
from tests.support.traces import read_trace

RPS = "pettingzoo:classic/rps_v2"


def test_names_stay_text_in_a_spreadsheet():
    names = ["=1+1", "-h", "@a", "1e5", "TRUE", "MAR1", "a;=b", "bus.x[1,2]", "é"]
    columns = [Column(name, "other") for name in names]
    write_trace(Path("trace.csv"), [EpisodeTrace(0, columns, np.full((1, 9), -1.5))])
    header, row = Path("trace.csv").read_text("utf-8").splitlines()
    assert header == "\ufeffepisode,'=1+1,'-h,'@a,'1e5,'TRUE,'MAR1,a;'=b,\"bus.x[1,2]\",é"
    assert row == "0" + ",-1.5" * 9


def test_only_an_earlier_trace_is_replaced():
    Path("weather.csv").write_text("time,sun\n")
    with pytest.raises(InputError, match="holds something else"):
        check_trace_file(Path("weather.csv"))


def test_an_episode_reports_the_parameters_that_it_was_played_with():
    env = {"id": "Pendulum-v1", "max_episode_steps": 1}
    layer = python_layer("test", {"env": env, "parameters": {"g": {"uniform": [1, 9]}}})
    source = EnvSource.find(resolve([layer]))
    with closing(source.open(Heartbeat(), range(1), 0)) as envs:
        deciding = envs.reset([0]).reports["agent"].deciding
        for _ in range(3):
            _, sine, speed = deciding.obs[""][0]
            ended, deciding = envs.step({"agent": {"": np.zeros((1, 1))}}).reports["agent"]
            gravity = (ended.obs[""][0, 2] - speed) / (1.5 * sine * 0.05)
            assert ended.info["parameters/g"][0] == pytest.approx(gravity, rel=1e-2)


@pytest.mark.long
def test_gymnasium_replays_a_trace():
    run = train("CartPole-v1", eval={"envs": 2})
    result = podrace.evaluate(run, episodes=3, stochastic=True, trace="trace.csv")
    episodes = read_trace("trace.csv")
    assert [np.nansum(rows["reward"]) for rows in episodes] == result.returns
    env = gymnasium.make("CartPole-v1")
    for rows in episodes:
        obs = np.transpose([rows[f"obs[{index}]"] for index in range(4)])
        env.reset()
        env.unwrapped.state = obs[0]
        replayed = [env.step(int(action))[0] for action in rows["action"][:-1]]
        np.testing.assert_allclose(replayed, obs[1:], atol=1e-3)
    assert '"name":"obs[3]"' in podrace.write_report(run).read_text("utf-8")


@pytest.mark.long
def test_each_agent_of_a_game_is_traced_and_has_its_parameters():
    run = train(RPS, parameters={"max_cycles": 3})
    assert {episode["parameters/max_cycles"] for episode in run.episodes} == {3}
    podrace.evaluate(run, episodes=2, stochastic=True, trace="trace.csv")
    traces = read_trace("trace.csv")
    assert [rows["episode"][0] for rows in traces] == [0, 0, 1, 1]
    for first, second in (traces[:2], traces[2:]):
        assert first["step"].tolist() == [0, 1, 2, 3]
        np.testing.assert_array_equal(first["reward"], -second["reward"])
        np.testing.assert_array_equal(first["obs"][1:], second["action"][:-1])
