"""Envs that bend Gymnasium's rules either run rightly, or are refused with the real cause."""

import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import podrace
from podrace.config.layers import python_layer, target_layer
from podrace.config.resolve import resolve
from podrace.core.errors import ContractError
from podrace.envs.gym_conversion import convert_spaces
from podrace.envs.source import EnvSource
from tests.support import train

HERE = {"layout": {"workers": 0}}


class Scripted(gym.Env):
    """Returns what it is told to, with episodes of five steps."""

    def __init__(self, space=None, obs=None, info=(), actions=3):
        self.observation_space = space or spaces.Box(0, 1, (3,))
        self.action_space = spaces.Discrete(actions)
        self.obs = np.zeros(3, np.float32) if obs is None else obs
        self.info = {} if info == () else info

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.obs, self.info or {}

    def step(self, action):
        self.time += 1
        return self.obs, float(action), self.time == 5, False, self.info


def scripted(vector=False, **kwargs):
    if vector:
        return lambda: gym.vector.SyncVectorEnv([lambda: Scripted(**kwargs)] * 2)
    return lambda: Scripted(**kwargs)


BYTES = spaces.Box(0, 255, (3,), np.uint8)
REFUSED = {
    "additive mask": ({"info": {"action_mask": np.array([0, -1e9, 0])}}, "holds -1000000000.0"),
    "mask of -inf": ({"info": {"action_mask": [0, -np.inf, 0]}}, "holds -inf"),
    "legal indices": ({"info": {"action_mask": [0, 1, 2]}}, "holds 2, but each flag"),
    "floats in bytes": ({"space": BYTES, "obs": np.full(3, 0.9)}, "uint8, .* its value 0.9"),
    "wide integers": ({"space": BYTES, "obs": np.array([1, 300, 2])}, "its value 300"),
    "a list of floats": ({"space": BYTES, "obs": [0.5, 1, 2]}, "its value 0.5"),
    "half a choice": ({"space": spaces.Discrete(3), "obs": 1.5}, "its value 1.5"),
    "no info": ({"info": None}, "info must be a dict"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_train_and_check_both_stop_for_data_that_would_be_misread(case):
    kwargs, message = REFUSED[case]
    with pytest.raises(podrace.EnvError, match=message):
        train(scripted(**kwargs))
    report = podrace.check(scripted(**kwargs), **HERE)
    with pytest.raises(AssertionError, match=message):
        raise AssertionError(report.problems)


def test_a_vector_envs_additive_mask_is_refused():
    with pytest.raises(podrace.EnvError, match="each flag must be 1"):
        train(scripted(vector=True, **REFUSED["mask of -inf"][0]))


def test_a_batch_and_a_later_row_are_checked_as_the_first_is():
    spec, _ = convert_spaces(BYTES, spaces.Discrete(2))
    whole = np.array([[0.0, 255.0, 7.0]])
    assert spec.observation.copy_batch(whole, 1)[""].tolist() == [[0, 255, 7]]
    with pytest.raises(ContractError, match="its value 256"):
        spec.observation.copy_batch(whole + 1, 1)

    class Drifts(Scripted):
        def step(self, action):
            self.obs = np.full(3, 0.5, np.float32)
            return super().step(action)

    report = podrace.check(lambda: Drifts(BYTES, np.zeros(3, np.uint8)), **HERE)
    assert "step 1" in report.problems[-1] and "its value 0.5" in report.problems[-1]


class WithMethod(Scripted):
    def valid_action_mask(self):
        return [1, 0, 1]


MASK_SPACE = spaces.Dict(obs=spaces.Box(0, 1, (3,)), mask=spaces.MultiBinary(3))
MASKED_OBS = {"obs": np.zeros(3, np.float32), "mask": np.ones(3, np.int8)}


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (scripted(space=MASK_SPACE, obs=MASKED_OBS), "observation['mask']"),
        (scripted(info={"legal_actions": [0, 2]}), "info['legal_actions']"),
        (scripted(info={"avail_actions": np.ones(3)}, vector=True), "info['avail_actions']"),
        (WithMethod, "The env's valid_action_mask"),
        (scripted(info={"action_mask": [1, 1, 0], "legal_moves": [0, 1]}), None),
        (scripted(info={"masked_pixels": 3}), None),
    ],
)
def test_a_mask_under_another_name_gets_a_note(make, name):
    notes = [note for note in podrace.check(make, **HERE).notes if "like an action mask" in note]
    assert [note.partition(" looks")[0] for note in notes] == ([name] if name else [])


def test_a_run_warns_of_what_check_would_find_and_it_can_train_with():
    run = train(scripted(obs=np.full(3, 7.0), info={"legal_actions": [0, 1]}))
    found = " ".join(alarm["message"] for alarm in run.summary["alarms"])
    assert "observation[0] is 7, outside its space's 0 to 1" in found
    assert "float64, but its space says float32" in found
    assert "info['legal_actions']" in found


def test_text_is_left_out_and_a_grid_of_codes_is_no_photograph():
    grid = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    space = spaces.Dict(image=grid, mission=spaces.Text(20))
    codes = {"image": np.full(grid.shape, 5, np.uint8), "mission": "open the door"}
    run = train(scripted(space=space, obs=codes), stop={"steps": 128})
    assert "encoder: flat" in (run.path / "config.yaml").read_text()
    assert "observation['mission']" in run.summary["alarms"][0]["message"]
    assert podrace.load(run.path).act(codes) in range(3)


@pytest.mark.parametrize(("brightest", "is_grid"), [(10, True), (200, False), (0, False)])
def test_only_low_values_make_a_grid_of_codes(brightest, is_grid):
    from podrace.config.images import has_only_code_grids

    spec, _ = convert_spaces(spaces.Box(0, 255, (7, 7, 3), np.uint8), spaces.Discrete(2))
    assert has_only_code_grids(spec, [{"": np.full((1, 7, 7, 3), brightest)}]) == is_grid


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"space": spaces.Discrete(10**9), "obs": 0}, "observation space is too large"),
        ({"actions": 10**9}, r"action space is too large.*Discrete\(1000000000\)"),
        ({"space": spaces.Discrete(10**7), "obs": 0}, "observation space is very large"),
    ],
)
def test_a_huge_space_is_blamed_and_not_the_rollout(kwargs, message):
    with pytest.raises(podrace.InputError, match=message):
        podrace.train(scripted(**kwargs), **HERE)


class NoBaseClass:
    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Discrete(3)
    obs, info = np.zeros(3, np.float32), {}
    step = Scripted.step

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.obs, {}


def test_an_env_needs_no_base_class():
    report = podrace.check(NoBaseClass, steps=50, **HERE)
    assert report.ok and report.episodes == 10


def source_of(env):
    return EnvSource.find(resolve([target_layer(env), python_layer("test", HERE)]))


def with_lock():
    env = gym.make("CartPole-v1")
    env.unwrapped.lock = threading.Lock()
    return env


def changed_after_construction():
    env = gym.make("LunarLander-v3")
    env.unwrapped.gravity = -2.0
    return env


class SharesASimulator(Scripted):
    """Its copies are handles to one simulator, as with a client id of PyBullet."""

    simulator = {"time": 0}

    def reset(self, seed=None, options=None):
        self.simulator["time"] = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.simulator["time"] += 1
        return np.full(3, self.simulator["time"] / 99, np.float32), 0.0, False, False, {}


class Unseeded(Scripted):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def step(self, action):
        return self.rng.random(3, np.float32), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (with_lock, "cannot be copied"),
        (changed_after_construction, "loses its gravity"),
        (SharesASimulator, "do not act as it does"),
        (Unseeded, "does not repeat itself"),
    ],
)
def test_an_object_whose_copies_would_be_wrong_is_the_only_env(make, reason):
    assert reason in source_of(make()).factory.only_instance


def test_an_object_is_copied_with_its_changes_and_trains_as_its_function_does():
    def make():
        env = gym.make("CartPole-v1")
        env.unwrapped.length = 2.0
        return env

    run = train(make())
    assert run.summary["weights_sha256"] == train(make).summary["weights_sha256"]
    assert podrace.evaluate(run, env=make()).returns == podrace.evaluate(run, env=make).returns


def test_the_only_env_gets_every_step_and_is_left_open():
    env = gym.wrappers.RecordEpisodeStatistics(with_lock())
    env.close = lambda: pytest.fail("it is the user's to close")
    run = podrace.train(env, stop={"steps": 2048}, algorithm={"epochs": 1}, quiet=True)
    assert len(run.metrics) == 1 and run.summary["alarms"][0]["kind"] == "only_env"
    assert list(env.return_queue)[-5:] == [episode["return"] for episode in run.episodes[-5:]]
    assert len(podrace.evaluate(run, env=env, episodes=3).returns) == 3
    with pytest.raises(podrace.InputError, match="envs must be 1"):
        train(env)
    with pytest.raises(podrace.InputError, match="Give another as eval"):
        podrace.train(env, eval={"every_steps": 100})


def test_an_installed_packages_id_needs_no_prefix(tmp_path, monkeypatch):
    for name, registers in (("maze_envs", "Maze-Small-v0"), ("other_envs", "Pond-v0")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text(
            f"import gymnasium\ngymnasium.register({registers!r}, entry_point="
            "'gymnasium.envs.classic_control:CartPoleEnv', max_episode_steps=5)\n"
        )
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\nRequires-Dist: gymnasium>=1\n")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert podrace.check("Maze-Small-v0", steps=50, **HERE).episodes == 10
        assert "Pond-v0" not in gym.registry
    finally:
        gym.registry.pop("Maze-Small-v0", None)
    with pytest.raises(podrace.InputError, match="Install its package") as raised:
        podrace.check("FetchBeach-v4")
    assert "Reacher" not in str(raised.value)


def test_check_plays_the_only_env_in_this_process():
    report = podrace.check(with_lock(), steps=50)
    assert report.ok and report.steps == 50
