"""Policies with weights far from their initial ones, and their exports in onnxruntime."""

import numpy as np
import onnx
import onnxruntime

from podrace.config.schema import NetworkConfig
from podrace.core.learner import LearnerState
from podrace.core.spaces import Leaf, RoleSpec, Space
from podrace.envs.gym_spaces import convert_space
from podrace.export.model import to_onnx
from podrace.nets.model import ModelSpec
from podrace.nets.policy import Policy
from podrace.runs.checkpoints import SavedRole

ROWS = 1000
MLAGENTS = {"style": "mlagents", "activation": "silu", "initial_std": 1 / 3}


def gym_spec(observation, action, masked=False):
    return RoleSpec(
        convert_space(observation, "observation"), convert_space(action, "action"), masked
    )


def unity_spec(*sensors, continuous=0, branches=(), goals=()):
    """A sensor is a shape. An image is of bytes, unless it has one channel."""
    leaves = []
    for index, shape in enumerate(sensors):
        form = ("plain", "entities", "image")[len(shape) - 1]
        dtype = np.dtype(np.uint8 if form == "image" and shape[0] > 1 else np.float32)
        low, high = (0, 255 if dtype == np.uint8 else 1) if form == "image" else (-np.inf, np.inf)
        bounds = np.full(shape, low, dtype), np.full(shape, high, dtype)
        leaves.append(Leaf((index,), "box", dtype, *bounds, form, index in goals))
    ones, highest = np.ones(continuous, np.float32), np.array(branches, np.int32) - 1
    actions = (
        Leaf(("continuous",), "box", ones.dtype, -ones, ones),
        Leaf(("discrete",), "multi_discrete", highest.dtype, 0 * highest, highest),
    )
    return RoleSpec(
        Space(tuple(leaves)), Space(tuple(a for a in actions if a.size)), bool(branches)
    )


def saved_role(spec, head=1.0, **network):
    """`head` scales the last layer, whose outputs otherwise vary by about as much as its inputs."""
    config, rng = NetworkConfig(**{"hidden": (16, 12)} | network), np.random.default_rng(0)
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
    blueprint = ModelSpec("", saved.spec, NetworkConfig.model_validate(saved.network), 2)
    return Policy(blueprint, saved.state.weights)


def session(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.set_seed(0)
    return onnxruntime.InferenceSession(model, options)


def run(model, feeds):
    return dict(zip([it.name for it in model.get_outputs()], model.run(None, feeds), strict=True))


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
    scores = [rng.random((rows, n)) for n in spec.choices]
    return parts, np.hstack([(it > 0.6) | (it == it.max(1, keepdims=True)) for it in scores])


class Plain:
    """Feeds an export as docs/export.md says to. `act` returns flat actions, then the state."""

    unity = False

    def __init__(self, saved):
        self.spec, self.bytes = saved.spec, to_onnx(saved, unity=self.unity)
        self.model = session(self.bytes)

    def act(self, parts, mask, state, sampled=False):
        def name(prefix, leaf):
            return ".".join([prefix, *map(str, leaf.path)])

        feeds = {name("obs", leaf): parts[leaf.name] for leaf in self.spec.observation}
        feeds |= {k: v for k, v in (("action_mask", mask), ("state", state)) if v is not None}
        outputs, prefix = run(self.model, feeds), "sampled_action" if sampled else "action"
        actions = {leaf.name: outputs[name(prefix, leaf)] for leaf in self.spec.action}
        return actions, outputs.get("next_state")


class Unity(Plain):
    unity = True

    def sensor(self, leaf, values):
        return values / leaf.high.max() if leaf.form == "image" else values

    def act(self, parts, mask, state, sampled=False):
        sensors = [self.sensor(leaf, parts[leaf.name]) for leaf in self.spec.observation]
        feeds, rows = {f"obs_{i}": it for i, it in enumerate(sensors)}, len(sensors[0])
        if self.spec.choices:
            feeds["action_masks"] = (
                np.ones((rows, sum(self.spec.choices))) if mask is None else mask
            )
        if state is not None:
            feeds["recurrent_in"] = state[:, None]
        outputs = run(self.model, {name: it.astype(np.float32) for name, it in feeds.items()})
        actions = {}
        for leaf in self.spec.action:
            kind = "continuous" if leaf.kind == "box" else "discrete"
            name = "deterministic_" * (not sampled) + f"{kind}_actions"
            own, outputs[name] = np.split(outputs[name], [leaf.size], axis=1)
            actions[leaf.name] = own.reshape(rows, *leaf.shape).astype(leaf.dtype)
        return actions, None if state is None else outputs["recurrent_out"][:, 0]


def assert_acts_alike(saved, *kinds, rows=ROWS):
    """Run batches of 1 and of 7. A memory sees 10 steps, and each side carries its own state."""
    spec, policy, rng = saved.spec, policy_of(saved), np.random.default_rng(1)
    steps = 10 if policy.recurrent else 1
    rows //= steps
    start = policy.initial_state(rows) if policy.recurrent else None
    history, state = [], start
    for _ in range(steps):
        parts, mask = observe(spec, rows, rng)
        action = policy.act(spec.observation.nest(parts), mask=mask, state=state)
        action, state = action if policy.recurrent else (action, None)
        history.append((parts, mask, action, state))
    assert all(np.ptp(leaf.pick(action) * 1.0, axis=0).any() for leaf in spec.action)

    exports = [kind(saved) for kind in kinds]
    for export, size in ((export, size) for export in exports for size in (1, 7)):
        batches = [slice(first, first + size) for first in range(0, rows, size)]
        states = [None if start is None else start[it] for it in batches]
        for parts, mask, action, state in history:
            results = [
                export.act(
                    {k: v[it] for k, v in parts.items()}, mask if mask is None else mask[it], own
                )
                for it, own in zip(batches, states, strict=True)
            ]
            states = [own for _, own in results]
            for leaf in spec.action:
                actual = np.concatenate([actions[leaf.name] for actions, _ in results])
                # Wide bounds magnify the network's rounding along with its output.
                reach = np.nan_to_num((leaf.high * 1.0 - leaf.low) / 2, posinf=1).max()
                atol = 1e-5 * max(reach, 1) if leaf.dtype.kind == "f" else 0
                np.testing.assert_allclose(actual, leaf.pick(action), 0, atol, strict=True)
            if state is not None:
                np.testing.assert_allclose(np.concatenate(states), state, 0, 1e-5)
    return exports
