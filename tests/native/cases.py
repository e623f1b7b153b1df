"""Learners with every kind of layer that the kernels have, and data for them."""

import numpy as np
import pytest
from gymnasium import spaces

from podrace.algorithms.registry import learner_class
from podrace.config.algorithms import ALGORITHMS, traits_of
from podrace.config.schema import NetworkConfig
from podrace.core.learner import LearnerState
from podrace.core.spaces import HELD_NOISE, MASK, MEMORY
from podrace.envs.gym_conversion import convert_spaces
from podrace.nets.inference import Inference
from podrace.nets.model import ModelSpec
from tests.support import long
from tests.support.learners import learner_setup, make_transitions

VECTOR = spaces.Box(-np.inf, np.inf, (5,))
NESTED = spaces.Dict(
    x=VECTOR, key=spaces.Discrete(3, start=2), bits=spaces.MultiBinary(2), secret=VECTOR
)
GRID = spaces.Dict(grid=spaces.Box(0, 1, (2, 6, 7)), x=VECTOR)
FRAMES = spaces.Box(0, 255, (37, 44, 2), np.uint8)
CHOICE, FORCES = spaces.Discrete(3), spaces.Box(-1, 1, (2,))
HYBRID = spaces.Dict(buttons=spaces.MultiDiscrete([2, 5]), forces=FORCES)
ROWS = 150
SMALL = {"hidden": [40, 19]}


def case(name, observation, action, network=(), masked=False, slow=False, **settings):
    values = {"name": name, "observation": observation, "action": action, "masked": masked}
    values |= {"network": SMALL | dict(network), "settings": settings}
    label = "-".join([name, *dict(network), *settings])
    return long(values, id=label) if slow else pytest.param(values, id=label)


CASES = [
    case("ppo", VECTOR, CHOICE, minibatch_size=70, kl_limit=0.002),
    case(
        "ppo",
        NESTED,
        HYBRID,
        {"critic_only": ["secret"], "rms_norm": True, "activation": "elu"},
        True,
        held_noise_steps=4,
    ),
    case(
        "ppo",
        GRID,
        HYBRID,
        {"style": "mlagents", "activation": "silu", "encoder": "match3"},
        True,
        per_dimension=True,
    ),
    case("ppo", FRAMES, CHOICE, {"shared_critic": True, "hidden": []}, slow=True),
    case(
        "ppo",
        NESTED,
        FORCES,
        {"frame_stack": 3, "hidden": [160, 130], "activation": "relu"},
        slow=True,
    ),
    case("ppo", spaces.Discrete(4), CHOICE, {"frame_stack": 2}),
    case("fast_sac", VECTOR, FORCES),
    case("sac", GRID, FORCES, {"critic_only": ["x"]}, slow=True),
    case("dqn", VECTOR, CHOICE, masked=True),
    case("dqn", GRID, CHOICE, {"atoms": None, "rms_norm": False}, slow=True, n_step=1),
]


def make_learner(values, threads):
    """Start from random weights, since a new network's zeros would hide mistakes."""
    settings_class = ALGORITHMS[values["name"]].settings
    is_ppo = values["name"] == "ppo"
    common = {"epochs": 2, "adam_epsilon": 1e-2, "learning_rate": 0.01, "entropy_coef": 0.1}
    if not is_ppo:
        common = {
            "warmup": ROWS - 3,
            "updates_per_transition": 1,
            "minibatch_size": 100,
            "learning_rate": 1e-4,
        }
    if values["name"] == "dqn":
        common["epsilon"] = 0.3
    settings = settings_class(**common | values["settings"])
    spec, _ = convert_spaces(
        values["observation"], values["action"], info_has_mask=values["masked"]
    )
    network = NetworkConfig(**settings_class.NETWORK | values["network"])
    model = ModelSpec(
        "agent", spec, network, 0, held_noise=traits_of(settings).records_noise(spec.continuous)
    )
    learner = learner_class(settings)(
        learner_setup(model, settings, ROWS)._replace(kernel_threads=threads)
    )
    rng, weights = np.random.default_rng(1), dict(learner.save().weights)
    for name, array in weights.items():
        if name.endswith(("head.weight", "bias", "gain", "offset", "log_std", "observations.mean")):
            weights[name] = (array + rng.normal(0, 0.1, array.shape)).astype(array.dtype)
        elif name.endswith("epsilon"):
            weights[name] = np.array(0.3, np.float32)
    learner.restore(LearnerState(weights, {}))
    return learner, model


def random_obs(model, rows, rng):
    obs = model.empty(rows)
    for leaf in model.spec.observation:
        shape = obs[leaf.name].shape
        if leaf.storage.kind == "f":
            obs[leaf.name][:] = (
                rng.uniform(0, 1, shape) if len(shape) > 2 else rng.normal(1, 3, shape)
            )
        else:
            obs[leaf.name][:] = rng.integers(leaf.low.min(), int(leaf.high.max()) + 1, shape)
    if MASK in obs:
        obs[MASK] = rng.random(obs[MASK].shape) < 0.6
        obs[MASK][:, np.cumsum(model.spec.choices) - 1] = True
    if HELD_NOISE in obs:
        obs[HELD_NOISE][:] = rng.normal(size=obs[HELD_NOISE].shape)
    if MEMORY in obs:
        obs[MEMORY] = model.reader.frame_stack.states_of_episodes(obs, rng.random(rows) < 0.2)
    return obs


def experience(learner, model):
    rng = np.random.default_rng(2)
    obs = random_obs(model, ROWS, rng)
    decision = Inference(model, learner.acting_state()).decide(obs, rng, ROWS)
    cut = np.append(rng.random(ROWS - 1) < 0.2, True)
    terminated = cut & (rng.random(ROWS) < 0.5)
    return make_transitions(
        obs=obs,
        action=decision.action,
        log_prob=(decision.log_prob + rng.normal(0, 0.1, decision.log_prob.shape)).astype(
            np.float32
        ),
        reward=rng.normal(size=ROWS),
        terminated=terminated,
        truncated=cut & ~terminated,
        cut=cut,
        cut_obs=random_obs(model, cut.sum(), rng),
    )
