"""Unity players as envs, against the stand-in player."""

import socket
import sys
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pytest

import podrace
from podrace.core.heartbeat import Heartbeat
from podrace.core.learner import PolicyVersion
from podrace.core.seeding import RandomStreams
from podrace.core.steps import Lesson, Sampler
from podrace.core.transitions import Episodes, Transitions
from podrace.envs.random_play import play_randomly
from podrace.envs.source import EnvSource
from podrace.rollout.env_runner import EnvRunner
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.role_settings import RoleSettings
from podrace.unity.builds import find_executable
from standin.games import camera, counting
from tests.support import command_lines
from tests.support.unity import build, journal, open_players, resolved


def play(env, steps):
    return [played.step for played in islice(play_randomly(env, RandomStreams(0)), steps + 1)]


def test_every_transition_follows_its_agent_through_a_crash_and_a_reset():
    player = build(game="counting", fault="crash", fault_at=45, fault_once="crashed")
    config = resolved(player, network={"hidden": [16]}).config
    with open_players(player, 2) as env:
        policies = PolicyCache(RoleSettings(config, {}, {}), 0)
        actor = EnvRunner(env, 0, [1, 2], policies, np.random.default_rng(0))
        versions = [PolicyVersion(n, {}, lesson=Lesson({}, 5 * (n >= 5))) for n in range(8)]
        rounds = [actor.collect(version, 13) for version in versions]

    (restart,) = [restart for played in rounds for restart in played.restarts]
    assert "was killed by signal SIGKILL" in restart.reason
    assert len(journal("reset")) == 2 + 1 + 2
    data = Transitions.concatenate([played.transitions["Counting"] for played in rounds]).mended()
    obs = data.obs["[0]"]
    after = data.next_obs()["[0]"]
    np.testing.assert_array_equal(after[:, :4], obs[:, :4])
    np.testing.assert_array_equal(after[:, 4], obs[:, 4] + 1)
    np.testing.assert_allclose(after[:, 5], data.action[:, 1].clip(-1, 1), atol=1e-6)
    np.testing.assert_array_equal(after[:, 6], data.action[:, 0])
    np.testing.assert_allclose(data.reward, counting.reward_of(after))
    np.testing.assert_array_equal(data.terminated, after[:, 7] == 1)
    np.testing.assert_array_equal(data.truncated, after[:, 7] == 2)
    assert (data.action[:, 0] != (obs[:, 2] + obs[:, 4]) % counting.CHOICES).all()
    assert len({tuple(row) for row in obs[:, :2].tolist()}) == 3
    assert len(np.unique(obs[:, :5], axis=0)) == len(data) > 200
    assert data.slot.max() < 6

    # Each segment begins an episode, so none is lost, and only complete episodes are counted.
    assert not obs[np.roll(data.cut, 1), 4].any()
    episodes = Episodes.merge([played.episodes["Counting"] for played in rounds if played.episodes])
    segments = np.split(data.reward, np.flatnonzero(data.cut)[:-1] + 1)
    endings = after[data.cut, 7]
    returns = [rewards.sum() for rewards, ended in zip(segments, endings, strict=True) if ended]
    np.testing.assert_allclose(sorted(episodes.total_reward), sorted(returns))


def test_the_run_continues_the_probes_episodes_with_no_reset_and_keeps_their_returns():
    settings = resolved(build(game="counting", agents=24), network={"hidden": [16]})
    source = EnvSource.find(settings)
    with ExitStack() as stack:
        stack.callback(source.factory.close)
        source.factory.probe(Heartbeat(), source, 1, RandomStreams(0), (), lambda: None)
        env = stack.enter_context(closing(source.open(Heartbeat(), range(1), 0)))
        policies = PolicyCache(RoleSettings(settings.config, {}, {}), 0)
        actor = EnvRunner(env, 0, [1], policies, np.random.default_rng(0))
        played = actor.collect(PolicyVersion(0, {}), 30)

    assert [entry["waiting"] for entry in journal("reset")] == [0]
    data = played.transitions["Counting"]
    obs, after = data.obs["[0]"], data.next_obs()["[0]"]
    np.testing.assert_array_equal(after[:, 4], obs[:, 4] + 1)
    np.testing.assert_array_equal(after[:, 6], data.action[:, 0])
    np.testing.assert_allclose(data.reward, counting.reward_of(after))

    # A reward is its step's number and a fraction, so the last observation bounds the return.
    episodes = played.episodes["Counting"]
    steps = after[after[:, 7] > 0, 4]
    assert episodes.length.sum() < steps.sum()
    steps = np.sort(steps)
    beyond_step_numbers = np.sort(episodes.total_reward) - steps * (steps + 1) / 2
    assert ((beyond_step_numbers >= 0) & (beyond_step_numbers < 0.7 * steps)).all()


def test_a_reset_is_sent_only_if_something_has_happened_since_the_last():
    with open_players(build(game="masked")) as env:
        first, again = (env.reset([0]).reports["Masked"].deciding for _ in range(2))
        assert len(journal("reset")) == 1
        np.testing.assert_equal(again._asdict(), first._asdict())
        play(env, 1)
        env.reset([0])
        assert len(journal("reset")) == 2
        env.configure({"wind": Sampler("constant", (4.0,))})
        env.reset([0])
        assert len(journal("reset")) == 3


def test_a_players_image_arrives_with_its_channels_first():
    player = build(game="camera", reveal_state=True, png=False, layout_trap=False)
    with open_players(player, kwargs={"planar_floats": True}) as env:
        obs = play(env, 1)[-1].reports["Camera"].deciding.obs
        leaf = env.roles["Camera"].observation.leaves[0]
    expected = [camera.true_image(state) for (state,) in obs["[1]"]]
    np.testing.assert_allclose(obs["[0]"] / leaf.high.max(), expected, atol=1e-6)
    assert leaf.form == "image"


def test_the_side_channels_carry_settings_and_parameters_out_and_statistics_back():
    parameters = {
        "mass": {"uniform": [0.5, 2], "seed": 7},
        "scale": {"normal": [1, 0.25]},
        "gaps": {"ranges": [[0, 1], [4, 6]]},
        "wind": 3,
    }
    kwargs = {"time_scale": 7, "width": 300, "no_graphics": True, "num_areas": 2, "args": "a b"}
    with open_players(build(stats_every=2), kwargs=kwargs, parameters=parameters) as env:
        steps = play(env, 5)
        env.configure({"wind": Sampler("constant", (4.0,))})
        play(env, 1)

    argv = journal("start")[0]["argv"]
    assert (argv[:3], argv[-1]) == (["-nographics", "-batchmode", "--mlagents-port"], "a b")
    engine = {key: value for entry in journal("engine") for key, value in entry.items()}
    assert (engine["time_scale"], engine["width"], engine["capture_frame_rate"]) == (7, 300, 60)
    mass, scale, gaps, *wind = journal("parameter")
    assert (mass["seed"], mass["min_value"], mass["max_value"]) == (7, 0.5, 2)
    assert (scale["mean"], scale["st_dev"], gaps["intervals"]) == (1, 0.25, [[0, 1], [4, 6]])
    assert [entry["value"] for entry in wind] == [3, 4] and scale["seed"] != gaps["seed"]
    assert journal("end")[0]["reason"] == "status 400"
    assert len(steps[0].reports["3DBall"].deciding.env) == 24
    names = {statistic.name for step in steps for statistic in step.statistics}
    assert any(not name.startswith("podrace/") for name in names)


@pytest.mark.parametrize(
    ("options", "kwargs", "message"),
    [
        ({"fault": "silent"}, {"timeout_wait": 0.5}, "did not connect in 0.5 s"),
        ({"communication_version": "2.0.0"}, {}, "speaks version '2.0.0'"),
        ({"fault": "garbage"}, {}, "step 3 of env 0: Unity player 0 sent a message that is not"),
        ({"fault": "oversized"}, {"max_message_mb": 1}, "a message of over 1 MB"),
        ({"fault": "wrong_size"}, {}, "'3DBall', observation 0 does not hold the 8 numbers"),
        pytest.param(
            {"fault": "truncated_side_channel"},
            {},
            "a side channel's message is cut short",
            marks=pytest.mark.long,
        ),
        pytest.param(
            {"fault": "corrupt_png", "game": "camera"},
            {},
            "observation 0 is not a PNG image",
            marks=pytest.mark.long,
        ),
        ({"fault": "exit"}, {}, "not restarted, as --restarts-rate-limit-n is 1"),
        ({"fault": "quit"}, {"max_lifetime_restarts": 0}, "was stopped. It is not restarted"),
    ],
)
def test_a_faulty_player_is_named_and_leaves_no_process(options, kwargs, message):
    with (
        pytest.raises(podrace.PodraceError, match=message),
        open_players(build(fault_at=3, **options), kwargs=kwargs) as env,
    ):
        play(env, 12)
    assert not any(str(Path.cwd()) in line for line in command_lines(psutil.Process().children()))


@pytest.mark.long
def test_a_player_that_hangs_is_replaced_on_another_seed():
    with open_players(build(fault="hang", fault_once="hung"), kwargs={"timeout_wait": 8}) as env:
        restarts = [restart for step in play(env, 15) for restart in step.restarts]
    assert [restart.env for restart in restarts] == [0]
    assert len({entry["seed"] for entry in journal("handshake")}) == 2


def test_runs_side_by_side_or_straight_after_each_other_all_connect_on_loopback_only():
    player = build()
    with open_players(player, 2) as one, open_players(player) as other:
        assert [step.env_steps for step in (play(one, 1)[1], play(other, 1)[1])] == [2, 1]
        sockets = psutil.Process().net_connections("tcp")
        port = journal("handshake")[0]["port"]
        listening = [opened.laddr for opened in sockets if opened.status == "LISTEN"]
        hosts = {address.ip for address in listening if address.port == port}
        assert hosts and hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    with open_players(player, kwargs={"base_port": port}) as again:
        play(again, 1)
    assert journal("handshake")[-1]["port"] == port


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(podrace.InputError, match=f"Port {port} .* --base-port"):
            open_players(build(), kwargs={"base_port": port})


@pytest.mark.parametrize(
    ("platform", "file", "names"),
    [
        ("linux", "My Game.x86_64", ["My Game", "My Game.x86_64", "My Game.exe"]),
        ("win32", "Build/Game.exe", ["Build/Game", "Build"]),
        ("darwin", "Game.app/Contents/MacOS/Unity Game", ["Game", "Game.app"]),
    ],
)
def test_a_build_is_found_by_any_of_its_names(platform, file, names):
    for path in map(Path, (file, "Build/UnityCrashHandler64.exe")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o755)
    assert {find_executable(name, platform) for name in names} == {Path(file).absolute()}


def test_a_missing_or_unusable_build_is_refused():
    Path("Game.x86_64").write_text("not a program")
    with pytest.raises(podrace.InputError, match=r"no Unity build .* 'Game\.x86_64'"):
        find_executable("Gane.x86_64", sys.platform)
    with pytest.raises(podrace.InputError, match="chmod"):
        open_players("Game")
    Path("Game.x86_64").chmod(0o755)
    with pytest.raises(podrace.InputError, match="cannot be started"):
        open_players("Game")


def test_check_plays_a_build_and_compares_its_behaviors_with_the_file():
    Path("trainer.yaml").write_text(f"behaviors: {{Ball: }}\nenv_settings: {{env_path: {build()}}}")
    report = podrace.check("trainer.yaml", steps=100)
    assert report.episodes and report.step_s and report.roles == ["3DBall"]
    assert "The env has 3DBall, and the settings have Ball" in report.problems[0]
    assert "is nan" in podrace.check(f"unity:{build(fault='nan')}", steps=50).problems[0]
