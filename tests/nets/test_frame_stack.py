"""A frame stack inside the policy equals Gymnasium's wrapper around the env."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import podrace
from podrace.config.schema import NetworkConfig
from podrace.core.spaces import MEMORY
from podrace.envs.gym_conversion import convert_spaces
from podrace.nets.model import ModelSpec
from podrace.nets.observations import pixels
from podrace.nets.policy import Policy
from tests.support import long, train
from tests.support.jax_tasks import signs

RAW = {"normalize_observations": False}


def stacked_by_wrapper():
    env = gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 3, padding_type="zero")
    return gym.wrappers.FlattenObservation(env)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack") / "run"
    return train("CartPole-v1", folder, network={"frame_stack": 3, **RAW})


def play(act, env, steps=12):
    obs, _ = env.reset(seed=1)
    actions = []
    for _ in range(steps):
        actions.append(int(act(obs)))
        obs, *_ = env.step(len(actions) % 2)
    return actions


def test_training_learns_the_same_weights_as_with_gymnasiums_wrapper(run):
    reference = train(stacked_by_wrapper, network=RAW)
    assert [row["return"] for row in run.episodes] == [row["return"] for row in reference.episodes]
    ours, theirs = podrace.load(run.path), podrace.load(reference.path)
    values = []

    def act(obs):
        values.append(ours.value(obs))
        return ours.act(obs)

    assert play(act, gym.make("CartPole-v1")) == play(theirs.act, stacked_by_wrapper())
    expected = []
    play(lambda obs: expected.append(theirs.value(obs)) or 0, stacked_by_wrapper())
    np.testing.assert_allclose(values, expected, rtol=1e-4)


def test_the_export_carries_the_stack_and_a_copy_goes_on_from_the_same_frames(run):
    session = onnxruntime.InferenceSession(podrace.export_onnx(run.path)["agent"])
    policy, state = podrace.load(run.path), np.zeros((1, 8), np.float32)
    observations = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
    actions = []
    for step, obs in enumerate(observations):
        action, state = session.run(["action", "next_state"], {"obs": obs[None], "state": state})
        actions.append(action[0])
        assert policy.act(obs) == action[0]
        if step == 20:
            policy = copy.deepcopy(pickle.loads(pickle.dumps(policy)))
    assert set(actions) == {0, 1}
    np.testing.assert_array_equal(state[0], observations[-2:].ravel())
    policy.reset()
    assert policy.value(obs) == policy.value(obs, state=policy.initial_state())


def test_images_gain_channels_and_a_missing_choice_is_all_zeros():
    space = spaces.Dict(
        image=spaces.Box(0, 255, (2, 6, 5), np.uint8), key=spaces.Discrete(2, start=4)
    )
    spec, _ = convert_spaces(space, spaces.Discrete(2))
    model = ModelSpec("agent", spec, NetworkConfig(frame_stack=3), seed=0)
    images = np.random.default_rng(0).integers(256, size=(3, 2, 6, 5), dtype=np.uint8)
    obs = {"['image']": images, "['key']": np.array([5, 4, 5], np.int32)}
    policy, states = Policy(model), [np.zeros(122, np.float32)]
    for image, key in zip(images[:2], (5, 4), strict=True):
        states.append(policy.act({"image": image, "key": key}, state=states[-1])[1])
    recorded = model.reader.frame_stack.states_of_episodes(obs, np.array([False, False, True]))
    np.testing.assert_array_equal(recorded, states)

    features = model.reader.encode(obs | {MEMORY: recorded}, None)
    assert features.vector.tolist() == [[0, 0, 0, 0, 0, 1], [0, 0, 0, 1, 1, 0], [0, 1, 1, 0, 0, 1]]
    channels = np.asarray(pixels(model.reader.images[0], features.images[0]))[2]
    np.testing.assert_allclose(
        channels.transpose(2, 0, 1) * 255, images.reshape(6, 6, 5), atol=1e-3
    )


class Recall(gym.Env):
    """Pays for naming the sign that was shown one step ago."""

    observation_space = spaces.Dict(
        sign=spaces.Discrete(2), image=spaces.Box(0, 255, (5, 5, 1), np.uint8)
    )
    action_space = spaces.Discrete(2)

    def show(self):
        self.before, self.sign = self.sign, int(self.np_random.integers(2))
        return {"sign": self.sign, "image": np.full((5, 5, 1), 100 + 99 * self.sign, np.uint8)}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.time = 0, 0
        return self.show(), {}

    def step(self, action):
        reward, self.time = float(action == self.before), self.time + 1
        return self.show(), reward, False, self.time == 20, {}


DQN = {"name": "dqn", "warmup": 256, "gamma": 0.1}


@pytest.mark.long
@pytest.mark.parametrize("algorithm", [{"gamma": 0.1}, DQN, {"name": "mappo", "gamma": 0.1}])
@pytest.mark.parametrize(("frames", "low", "high"), [(2, 19, 20), (1, 0, 14)])
def test_a_stack_remembers_the_last_step_and_so_does_its_export(algorithm, frames, low, high):
    run = train(Recall, algorithm=algorithm, network={"frame_stack": frames}, stop={"steps": 8000})
    assert low <= podrace.evaluate(run, env=Recall).mean_return <= high
    if frames > 1:
        session = onnxruntime.InferenceSession(podrace.export_onnx(run.path)["agent"])
        env, state, total = Recall(), np.zeros((1, 26), np.float32), 0
        obs, _ = env.reset(seed=0)
        for _ in range(20):
            inputs = {f"obs.{key}": np.array([value]) for key, value in obs.items()}
            action, state = session.run(["action", "next_state"], inputs | {"state": state})
            obs, reward, *_ = env.step(action[0])
            total += reward
        assert total >= 19


@pytest.mark.parametrize("algorithm", [long({}), long(DQN)])
def test_a_stack_runs_on_the_device(algorithm):
    run = train(signs(), algorithm=algorithm, network={"frame_stack": 2}, stop={"steps": 6000})
    assert run.summary["layout"]["on_device"]
    assert podrace.evaluate(run).mean_return == 5
