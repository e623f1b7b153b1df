"""Builds policies with weights far from their initial ones, and runs their ONNX exports."""

import numpy as np
import onnx
import onnxruntime

from podrace.config.critic_only import actor_spec
from podrace.config.schema import NetworkConfig
from podrace.core.learner import LearnerState
from podrace.core.spaces import Leaf, RoleSpec, Space
from podrace.envs.gym_conversion import convert_space
from podrace.export.model import to_onnx
from podrace.nets.model import ModelSpec
from podrace.nets.policy import Policy
from podrace.runs.checkpoints import SavedRole

ROWS = 1000
MLAGENTS = {"style": "mlagents", "activation": "silu", "initial_std": 1 / 3}
UNITYS_OPERATORS = {
    *("Add", "ArgMax", "Cast", "Clip", "Concat", "Conv", "Div", "Exp", "Gemm", "Identity"),
    *("LeakyRelu", "Less", "Log", "MatMul", "MaxPool", "Mul", "Multinomial", "RandomNormalLike"),
    *("ReduceMean", "ReduceSum", "Relu", "Reshape", "Sigmoid", "Slice", "Softmax", "Sqrt", "Sub"),
    "Transpose",
}
"""Those that ML-Agents' own models use."""


def gym_spec(observation, action, masked=False):
    return RoleSpec(
        convert_space(observation, "observation"), convert_space(action, "action"), masked
    )


def unity_spec(*sensors, continuous=0, branches=(), goals=()):
    """Each sensor is a shape. An image is made of bytes, unless it has one channel."""
    leaves = []
    for index, shape in enumerate(sensors):
        form = ("plain", "entities", "image")[len(shape) - 1]
        dtype = np.dtype(np.uint8 if form == "image" and shape[0] > 1 else np.float32)
        low, high = (0, 255 if dtype == np.uint8 else 1) if form == "image" else (-np.inf, np.inf)
        lows = np.full(shape, low, dtype)
        highs = np.full(shape, high, dtype)
        leaves.append(Leaf((index,), "box", dtype, lows, highs, form=form, goal=index in goals))
    ones = np.ones(continuous, np.float32)
    highest = np.array(branches, np.int32) - 1
    actions = (
        Leaf(("continuous",), "box", ones.dtype, -ones, ones),
        Leaf(("discrete",), "multi_discrete", highest.dtype, 0 * highest, highest),
    )
    action_space = Space(tuple(leaf for leaf in actions if leaf.size))
    return RoleSpec(Space(tuple(leaves)), action_space, bool(branches))


def saved_role(spec, head=1.0, **network):
    """`head` scales the last layer, whose outputs otherwise vary by about as much as its inputs."""
    config = NetworkConfig(**{"hidden": (16, 12)} | network)
    rng = np.random.default_rng(0)
    weights = {}
    for name, initial in ModelSpec("", spec, config, 1).acting.to_arrays().items():
        noise = rng.normal(size=initial.shape)
        if name.endswith("variance"):
            changed = np.exp(noise)
        elif name.endswith("head.weight"):
            changed = head * noise / np.sqrt(len(initial))
        else:
            changed = initial + noise * (0.3 * initial.std() if initial.ndim > 1 else 0.2)
        weights[name] = np.array(changed, initial.dtype)
    return SavedRole(spec, LearnerState(weights, {}), config.model_dump())


def policy_of(saved):
    model = ModelSpec("", saved.spec, NetworkConfig.model_validate(saved.network), 2)
    return Policy(model, saved.state.weights)


def session(model):
    """Check a model, and load it into onnxruntime."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.set_seed(0)
    return onnxruntime.InferenceSession(model, options)


def run(model, feeds):
    """Return a session's outputs by name."""
    names = [output.name for output in model.get_outputs()]
    return dict(zip(names, model.run(None, feeds), strict=True))


def operators(model):
    """Return the operator of each node, given a model's bytes."""
    return [node.op_type for node in onnx.load_from_string(model).graph.node]


def observe(spec, rows, rng):
    """Return raw values for each leaf, with outliers and absent entities, and a mask or None."""
    parts = {}
    for leaf in spec.observation:
        size = (rows, *leaf.shape)
        if leaf.dtype.kind != "f":
            values = rng.integers(leaf.low.astype(int), leaf.high.astype(int) + 1, size)
        elif np.isfinite(leaf.high).all():
            values = rng.uniform(leaf.low, leaf.high, size)
        elif leaf.form == "entities":
            present = rng.random((*size[:2], 1)) < rng.uniform(-0.2, 1.2, (rows, 1, 1))
            values = rng.normal(size=size) * np.where(present, 1, 0.01)
        else:
            values = rng.normal(size=size) * np.where(rng.random(size) < 0.01, 15, 1)
        parts[leaf.name] = values.astype(leaf.dtype)
    if not spec.masked:
        return parts, None
    scores = [rng.random((rows, count)) for count in spec.choices]
    legal = [(score > 0.6) | (score == score.max(1, keepdims=True)) for score in scores]
    return parts, np.hstack(legal)


class Plain:
    """An ordinary export, which is fed as docs/export.md says."""

    unity = False

    def __init__(self, saved):
        self.spec = actor_spec(saved.spec, NetworkConfig.model_validate(saved.network))
        self.bytes = to_onnx(saved, unity=self.unity)
        self.model = session(self.bytes)

    def act(self, parts, mask, state, sampled=False):
        """Return the actions by leaf, and the next state."""

        def name(prefix, leaf):
            return ".".join([prefix, *map(str, leaf.path)])

        feeds = {name("obs", leaf): parts[leaf.name] for leaf in self.spec.observation}
        if mask is not None:
            feeds["action_mask"] = mask
        if state is not None:
            feeds["state"] = state
        outputs = run(self.model, feeds)
        prefix = "sampled_action" if sampled else "action"
        actions = {leaf.name: outputs[name(prefix, leaf)] for leaf in self.spec.action}
        return actions, outputs.get("next_state")


class Unity(Plain):
    """An export for Unity, which is fed as Unity feeds it."""

    unity = True

    def sensor(self, leaf, values):
        return values / leaf.high.max() if leaf.form == "image" else values

    def act(self, parts, mask, state, sampled=False):
        feeds = {
            f"obs_{index}": self.sensor(leaf, parts[leaf.name])
            for index, leaf in enumerate(self.spec.observation)
        }
        rows = len(feeds["obs_0"])
        if self.spec.choices:
            all_legal = np.ones((rows, sum(self.spec.choices)))
            feeds["action_masks"] = all_legal if mask is None else mask
        if state is not None:
            feeds["recurrent_in"] = state[:, None]
        outputs = run(self.model, {name: feed.astype(np.float32) for name, feed in feeds.items()})
        prefix = "" if sampled else "deterministic_"
        actions = {}
        for leaf in self.spec.action:
            kind = "continuous" if leaf.kind == "box" else "discrete"
            name = f"{prefix}{kind}_actions"
            columns, outputs[name] = np.split(outputs[name], [leaf.size], axis=1)
            actions[leaf.name] = columns.reshape(rows, *leaf.shape).astype(leaf.dtype)
        return actions, None if state is None else outputs["recurrent_out"][:, 0]


def assert_acts_alike(saved, *kinds, rows=ROWS):
    """Check each kind of export against the policy, in batches of 1 and of 7. Return the exports.

    A recurrent policy runs for 10 steps, in which the policy and the export each keep their state.
    """
    policy = policy_of(saved)
    steps = 10 if policy.recurrent else 1
    rows //= steps
    initial_state = policy.initial_state(rows) if policy.recurrent else None
    history = _play(policy, steps, rows, initial_state)

    exports = [kind(saved) for kind in kinds]
    for export in exports:
        for batch_size in (1, 7):
            state = initial_state
            for parts, mask, expected_action, expected_state in history:
                actions, state = _act_in_batches(export, batch_size, parts, mask, state)
                for leaf in saved.spec.action:
                    _assert_same_action(leaf, actions[leaf.name], leaf.pick(expected_action))
                if policy.recurrent:
                    np.testing.assert_allclose(state, expected_state, rtol=0, atol=1e-5)
    return exports


def _play(policy, steps, rows, state):
    """Return each step's observations and mask, and the policy's action and next state."""
    spec = policy.spec
    rng = np.random.default_rng(1)
    history = []
    for _ in range(steps):
        parts, mask = observe(spec, rows, rng)
        result = policy.act(spec.observation.nest(parts), mask=mask, state=state)
        action, state = result if policy.recurrent else (result, None)
        history.append((parts, mask, action, state))
    for leaf in spec.action:
        assert np.ptp(leaf.pick(action) * 1.0, axis=0).any(), "a constant action proves nothing"
    return history


def _act_in_batches(export, batch_size, parts, mask, state):
    batches = []
    states = []
    for first in range(0, len(next(iter(parts.values()))), batch_size):
        rows = slice(first, first + batch_size)
        actions, next_state = export.act(
            {name: values[rows] for name, values in parts.items()},
            None if mask is None else mask[rows],
            None if state is None else state[rows],
        )
        batches.append(actions)
        states.append(next_state)
    actions = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    return actions, None if state is None else np.concatenate(states)


def _assert_same_action(leaf, actual, expected):
    # Wide bounds magnify the network's rounding along with its output.
    half_range = np.nan_to_num((leaf.high * 1.0 - leaf.low) / 2, posinf=1).max()
    atol = 1e-5 * max(half_range, 1) if leaf.dtype.kind == "f" else 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, strict=True)
