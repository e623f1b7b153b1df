"""The adapters against what Gymnasium, EnvPool, PettingZoo and OpenSpiel really do."""

import envpool
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.utils import ParallelEnv, conversions

from podrace.core.errors import BadData, InputError
from podrace.core.spaces import MASK
from podrace.envs import envpool as envpool_adapter
from podrace.envs.random_play import fingerprint
from tests.envs.helpers import all_deciding, all_ended, play
from tests.support.envs import Corridor, box, vec


def test_a_vector_wrappers_mask_method_is_found_under_another_wrapper():
    class OnlySecond(VectorWrapper):
        def action_masks(self):
            return np.tile([False, True], (self.num_envs, 1))

    steps = play(lambda: VectorWrapper(OnlySecond(SyncVectorEnv([Corridor] * 2))), 3, num_envs=2)
    assert [agents.obs[MASK].tolist() for agents in all_deciding(steps)] == [
        [[False, True]] * 2
    ] * 4


class NestedMask(Corridor):
    """Its mask is what `action_space.sample` takes."""

    action_space = spaces.Dict(
        aim=spaces.MultiDiscrete([2, 3], start=[-1, 4]), fire=spaces.Discrete(2), push=box(1)
    )

    def reset(self, **kwargs):
        self.length = 2 + (kwargs.get("seed") or 0) % 2
        return super().reset()[0], self._info()

    def step(self, action):
        assert (action["aim"].tolist(), action["fire"]) == ([0, 4], 1)
        return *super().step(action)[:4], self._info()

    def _info(self):
        aim = np.int8([0, 1]), np.int8([1, 0, 0])
        return {MASK: {"aim": aim, "fire": np.int8([0, 1]), "push": None}}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_nested_mask_survives_gymnasiums_batching_of_infos(mode):
    NestedMask.action_space.sample(NestedMask().reset()[1][MASK])
    steps = play(lambda: SyncVectorEnv([NestedMask] * 3, autoreset_mode=mode), 8, num_envs=3)
    assert len(steps) == 9
    assert all(
        (agents.obs[MASK] == [[0, 1, 1, 0, 0, 0, 1]]).all() for agents in all_deciding(steps)
    )


def test_a_list_of_infos_is_refused_at_the_first_reset():
    with pytest.raises(BadData, match="Remove any DictInfoToList"):
        play(lambda: gym.wrappers.vector.DictInfoToList(SyncVectorEnv([Corridor])))


@pytest.mark.parametrize(
    ("task", "kwargs", "message"),
    [
        ("TicTacToe-v1", {}, "has several players"),
        ("CartPole-v1", {"batch_size": 1}, "no argument 'batch_size'"),
        ("CartPole-v1", {"seed": 1}, "no argument 'seed'"),
        ("CartPole-v1", {"from_pixels": True}, "only supported for MuJoCo"),
        ("CartPole-v1", {"num_threads": "two"}, "EnvPool cannot make CartPole-v1"),
    ],
)
def test_what_envpool_cannot_do_here_is_refused(task, kwargs, message):
    with pytest.raises(InputError, match=message):
        play(f"envpool:{task}", num_envs=2, env={"kwargs": kwargs})


def test_envpools_own_name_for_a_mask_is_honoured():
    steps = play("envpool:Play2048-v1", 300, num_envs=2)
    masks = np.concatenate([agents.obs[MASK] for agents in all_deciding(steps)])
    ended = all_ended(steps)
    assert masks.any(axis=1).all() and not masks.all()
    assert ended and all((agents.reward >= 0).all() for agents in ended)  # An illegal move costs 1.


def test_a_pool_takes_no_more_threads_than_the_container_has_cpus(monkeypatch):
    threads = []
    make = envpool.make_gymnasium
    monkeypatch.setattr(envpool_adapter, "usable_cpus", lambda: 2.5)

    def record_threads(task, **kwargs):
        threads.append(kwargs["num_threads"])
        return make(task, **kwargs)

    monkeypatch.setattr(envpool, "make_gymnasium", record_threads)
    for num_envs, kwargs in [(8, {}), (2, {}), (8, {"num_threads": 5, "render_width": 64})]:
        play("envpool:CartPole-v1", num_envs=num_envs, env={"kwargs": kwargs})
    assert threads == [3, 2, 5]


def test_a_turn_based_game_wrapped_as_a_parallel_one_is_played_in_turns():
    wrapped = play(lambda: conversions.turn_based_aec_to_parallel(tictactoe.env()), 30)
    assert [*map(fingerprint, wrapped)] == [*map(fingerprint, play(tictactoe.env, 30))]


class ConstantReward(ParallelEnv):
    metadata = {}
    render_mode = None
    possible_agents = ["a_0", "a_1", "a_2"]

    def observation_space(self, agent):
        return Corridor.observation_space

    def action_space(self, agent):
        return Corridor.action_space

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        return self._each(vec(0)), self._each({})

    def step(self, actions):
        return tuple(map(self._each, (vec(0), 1.0, False, False, {})))

    def _each(self, value):
        return dict.fromkeys(self.agents, value)


@pytest.mark.parametrize("turns", [5, 6, 7, 8])
def test_a_time_limit_in_mid_cycle_pays_each_reward_once(turns):
    steps = play(
        lambda: conversions.parallel_to_aec(ConstantReward()),
        turns,
        env={"max_episode_steps": turns},
    )
    assert steps[-1].matches.returns.tolist() == [[turns // 3]]


@pytest.mark.parametrize("game", ["negotiation", "zerosum(game=negotiation())"])
def test_a_game_that_samples_its_own_chance_follows_each_envs_seed(game):
    def first_observations(seed):
        (first,) = all_deciding(play(f"openspiel:{game}", num_envs=4, seed=seed))
        return [tuple(row) for row in first.obs[""].tolist()]

    assert len({*first_observations(0), *first_observations(1)}) == 8
    assert first_observations(0) == first_observations(0)


@pytest.mark.parametrize(
    ("game", "message"), [("crossword", "gives no tensor"), ("nfg_game", "cannot load nfg_game")]
)
def test_a_game_that_cannot_be_played_is_refused(game, message):
    with pytest.raises(InputError, match=message):
        play(f"openspiel:{game}")
