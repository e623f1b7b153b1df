import json

import numpy as np
import pytest
from gymnasium import spaces

from podrace.core.actions import ActionDecoder
from podrace.core.errors import ContractError
from podrace.core.spaces import RoleSpec
from podrace.envs.gym_conversion import convert_space

HYBRID = spaces.Dict(
    aim=spaces.Box(
        np.array([300, -np.inf, 5, -np.inf]), np.array([500, np.inf, np.inf, 0.1]), dtype=np.float64
    ),
    keys=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([[2, 3]], start=[[-1, 10]])]),
    level=spaces.Box(0, 9, (1,), np.int32),
    turn=spaces.Discrete(3, start=-1),
)


def spec_of(action, observation=HYBRID, masked=False):
    return RoleSpec(
        convert_space(observation, "observation"), convert_space(action, "action"), masked
    )


def test_sampled_actions_get_their_offsets_and_bounds():
    spec = spec_of(HYBRID)
    sampled = np.array([[1, 0, 0, 2, 0, 0.5, -70, -3, 0.25, 0.1]], np.float32)

    (action,) = spec.action.rows(ActionDecoder(spec)(sampled))

    assert spec.choices == (2, 2, 2, 3, 3)
    np.testing.assert_allclose(action["aim"], [450, -70, 5, -0.65])
    assert [part.tolist() for part in action["keys"]] == [[1, 0], [[-1, 12]]]
    assert (action["level"].tolist(), action["turn"]) == ([5], -1)


def test_any_sample_decodes_to_an_action_that_gymnasium_accepts():
    spec = spec_of(HYBRID)
    rng = np.random.default_rng(0)
    choices = rng.integers(spec.choices, size=(200, 5))
    sampled = np.hstack(
        [choices, rng.normal(size=(200, 5)) * 10.0 ** rng.integers(-2, 9, (200, 1))]
    )
    actions = spec.action.rows(ActionDecoder(spec)(sampled.astype(np.float32)))
    assert all(HYBRID.contains(action) for action in actions)


def test_a_spec_survives_strict_json():
    spec = spec_of(HYBRID, masked=True)
    again = RoleSpec.from_json(json.loads(json.dumps(spec.to_json(), allow_nan=False)))
    assert again.difference(spec) is None
    assert [leaf.dtype for leaf in again.action] == [leaf.dtype for leaf in spec.action]
    assert "runs from 0 to 2, not from -1 to 1" in spec_of(spaces.Discrete(3)).difference(
        spec_of(HYBRID["turn"])
    )


@pytest.mark.parametrize(
    "mask",
    [
        [1, 0, 0, 1, 1],
        (np.array([1, 0], np.int8), np.array([0, 1, 1], np.int8)),
        [[True, False], [False, True, True]],
        {"a": [1, 0], "b": [0, 1, 1], "move": None},
    ],
)
def test_masks_may_be_flat_or_nested(mask):
    spec = spec_of(spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(3), move=spaces.Box(0, 1)))
    assert spec.flatten_mask(mask).tolist() == [True, False, False, True, True]


def test_a_mask_of_the_wrong_size_is_refused():
    with pytest.raises(ContractError, match="has 1 flags, but the action space needs 3"):
        spec_of(spaces.Discrete(3)).flatten_mask([True])
