"""The adapter against scripted messages, in the forms that the plugin's versions send."""

import socket
from contextlib import closing

import numpy as np
import pytest

from podrace.core.errors import ContractError, EnvError, EnvStopped
from podrace.envs.external.ports import free_address
from podrace.godot.server import TcpServer
from tests.support.godot import Raw, frame, scripted_game

ROLE, OBS = "shared_policy", "['obs']"
VECTOR = {"obs": {"size": [2], "space": "box"}}
MOVE = {"move": {"size": 1, "action_type": "continuous"}}
STAY = {ROLE: {"['move']": np.zeros((2, 1), np.float32)}}
RESET = {"type": "reset", "obs": [{"obs": [0, 0]}] * 2}


def info(observation=VECTOR, action=MOVE, **changes):
    spaces = {"observation_space": observation, "action_space": action}
    return {"type": "env_info", "n_agents": 2, **spaces, **changes}


def step(**changes):
    obs = [{"obs": [1, 2]}, {"obs": [3, 4]}]
    return {"type": "step", "obs": obs, "reward": [0.5, 7], "done": [False, False]} | changes


def last_report(*answers, **kwargs):
    """Play until the answers are used up."""
    with scripted_game(*answers, **kwargs) as (env, _):
        result = env.reset([0])
        for _ in answers[2:]:
            result = env.step(STAY)
    return result.reports[ROLE]


def test_the_conversation_is_the_plugins_and_each_agent_gets_its_own_roles_action():
    hybrid = {"turn": MOVE["move"], "fire": {"size": 3.0, "action_type": "discrete"}}
    names = ["cat", "mouse", "cat"]
    described = info([VECTOR] * 3, [hybrid, MOVE, hybrid], n_agents=3, agent_policy_names=names)
    obs = [{"obs": [agent, True]} for agent in range(3)]
    stepped = step(obs=obs, reward=[10, 11, 12], done=[False] * 3)
    with scripted_game(described, {"type": "reset", "obs": obs}, stepped) as (env, requests):
        env.reset([0])
        cats = {"['fire']": np.array([2, 0]), "['turn']": np.array([[0.25], [-1.0]])}
        reports = env.step({"mouse": {"['move']": np.array([[0.5]])}, "cat": cats}).reports

    actions = [{"turn": [0.25], "fire": 2}, {"move": [0.5]}, {"turn": [-1.0], "fire": 0}]
    assert requests == [
        {"type": "handshake", "major_version": "0", "minor_version": "7"},
        {"type": "env_info"},
        {"type": "reset"},
        {"type": "action", "action": actions},
        {"type": "close"},
    ]
    assert str(env.roles["cat"].action) == "['turn'] Box(1), ['fire'] Discrete(3)"
    assert reports["cat"].deciding.obs[OBS].tolist() == [[0, 1], [2, 1]]
    assert reports["cat"].deciding.reward.tolist() == [10, 12]
    assert reports["mouse"].deciding.reward.tolist() == [11]


def test_a_done_terminates_and_its_reward_is_counted_once():
    ended, deciding = last_report(info(), RESET, step(), step(done=[False, True]))

    assert (ended.slot.tolist(), ended.reward.tolist()) == ([1], [7])
    assert ended.terminated.tolist() == [True]
    assert deciding.reward.tolist() == [0.5, 0]


def test_a_reported_truncation_keeps_its_final_observation():
    cut = {"TimeLimit.truncated": True, "terminal_observation": {"obs": [8, 9]}}
    last = step(done=[True, True], info=[cut, {"is_success": True}])
    ended, deciding = last_report(info(), RESET, step(), last)

    assert ended.terminated.tolist() == [False, True]
    assert ended.obs[OBS].tolist() == [[8, 9], [3, 4]]
    assert deciding.obs[OBS].tolist() == [[1, 2], [3, 4]]
    np.testing.assert_equal(ended.info["is_success"], [np.nan, 1])


def test_an_ending_that_only_answers_the_reset_is_no_episode():
    ended, deciding = last_report(info(), RESET, step(done=[False, True]))

    assert ended is None
    assert deciding.reward.tolist() == [0.5, 0]


@pytest.mark.parametrize(
    ("size", "planar", "shape"),
    [
        ([3, 5, 6], False, (5, 6, 3)),
        ([3, 5, 6], True, (3, 5, 6)),
        ([5, 6, 3], False, (5, 6, 3)),
        ([9, 10], False, (9, 10, 1)),
    ],
)
def test_an_image_has_the_shape_in_which_its_bytes_were_sent(size, planar, shape):
    space = {"eye_2d": {"size": size, "space": "box"}, "gear": {"size": 4, "space": "discrete"}}
    reset = {"type": "reset", "obs": [{"eye_2d": bytes(range(90)).hex(), "gear": 3.0}] * 2}
    obs = last_report(info(space), reset, planar_images=planar).deciding.obs

    np.testing.assert_array_equal(obs["['eye_2d']"][1], np.arange(90).reshape(shape))
    assert obs["['gear']"].tolist() == [3, 3]


def test_godots_spelling_of_nan_and_infinity_is_read_but_not_inside_text():
    space = {"banana_info": VECTOR["obs"]}
    reset = b'{"type":"reset","obs":[{"banana_info":[-nan,inf]},{"banana_info":[-inf,null]}]}'
    obs = last_report(info(space), reset).deciding.obs

    np.testing.assert_equal(obs["['banana_info']"], [[np.nan, np.inf], [-np.inf, np.nan]])


def observing(key, value, **entry):
    space = {key: {"size": [3, 5, 5], "space": "box"} | entry}
    return info(space), {"type": "reset", "obs": [{key: value}] * 2}


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ([Raw(b"GET / HTTP/1.1")], "542.4 MB, and the limit is 256 MB.*b'GET '"),
        ([b"{half"], "not JSON"),
        ([b""], "not JSON"),
        ([b"[" * 100_000], "not JSON"),
        ([[1]], "type 'env_info' was due"),
        ([info(n_agents=0)], "no agent to train"),
        ([info(n_agents=10**12)], "n_agents"),
        ([info([VECTOR] * 3)], "'observation_space' must list one item for each of its 2"),
        ([info({"obs": {"size": [2], "space": "repeated"}})], "obs.space.*not 'repeated'"),
        ([info(action={"move": {"size": 1}})], "move.action_type"),
        ([info(action={}), RESET], "no actions"),
        (observing("obs", [], size=[0]), "observes nothing"),
        (observing("obs", [], size=[10**6, 10**6]), "cannot fit in a message"),
        (observing("obs", [0], size=[1], low="deep"), "low and high"),
        ([info([VECTOR, {"obs": {"size": [3], "space": "box"}}]), RESET], "different Policy Names"),
        (observing("obs", [1, 2]), "has 2 numbers, but its declared size needs 75"),
        (observing("obs", ["(1, 2)"]), "not an array of numbers"),
        (observing("gear", 4, size=4, space="discrete"), "from 0 to 3"),
        (observing("eye_2d", None), "show_window"),
        (observing("eye_2d", "ff00"), "has 2 bytes"),
        (observing("eye_2d", [1, 2]), "hex_encode"),
        ([info(), RESET | {"obs": [{}, None]}], "lacks the key 'obs'"),
        ([info(), RESET, RESET], "type 'step' was due"),
        ([info(), RESET, step(obs=[])], "'obs' must list"),
        ([info(), RESET, step(reward=[1, None])], r"reward of agent 1 is None.*get_reward\(\)"),
        ([info(), RESET, step(done=["no", False])], "true or false"),
        ([info(), RESET, step(), step(done=[True, True], info=[1, 2])], "get_info"),
    ],
)
def test_a_malformed_message_is_refused_with_its_cause(answers, cause):
    with pytest.raises(ContractError, match=f"Godot editor cannot be read: .*{cause}"):
        last_report(*answers)


def test_a_message_over_the_users_limit_is_refused():
    with pytest.raises(ContractError, match=r"1\.5 MB.*raise env\.kwargs\.max_message_mb"):
        last_report(info(), b" " * 1_500_000, max_message_mb=1)


def test_stopping_the_game_in_the_editor_stops_the_run():
    with scripted_game(info(), RESET) as (env, _):
        env.reset([0])
        with pytest.raises(EnvStopped, match="was stopped"):
            env.step(STAY)


def test_a_game_that_stalls_within_a_message_times_out():
    with pytest.raises(EnvError, match=r"did not answer in 0\.3 s"):
        last_report(info(), RESET, Raw(frame(step())[:20]), timeout_s=0.3)


def test_messages_are_joined_and_split_however_they_arrive():
    address = free_address(None)
    data = frame(b"first") + frame(b"second")
    with (
        closing(TcpServer(address, max_bytes=6, send_timeout_s=1)) as server,
        socket.create_connection(("127.0.0.1", address.port)) as game,
    ):
        for part in (data[:2], data[2:7]):
            game.sendall(part)
            assert server.receive(0.01) is None
        game.sendall(data[7:])
        assert [server.receive(5), server.receive(5)] == [b"first", b"second"]
