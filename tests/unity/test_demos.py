"""Unity's .demo files: against the official library, cut short, of other shapes, and fuzzed."""

import dataclasses
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.core.errors import InputError
from podrace.core.spaces import MASK, Leaf, RoleSpec, Space
from podrace.envs.gym_conversion import convert_space
from podrace.planning.demonstrations import DemoLibrary
from podrace.unity.demos import read_demo
from podrace.unity.messages import Brain, DemoHeader, DemoPair
from standin import png
from tests.support import SHARED
from tests.unity import official_demos

SAMPLES = SHARED / "mlagents/samples"
OFFICIAL = {
    "Expert3DBall": ([[548, 8]], [70376.86483, 60.16583425, 2578.100038, 0]),
    "Expert3DBallHard": ([[275, 45]], [344299.2501, 1.668595436, 1282.700019, 0]),
    "ExpertBasic": ([[72, 20]], [3720, 5256, 358.7200042, 385]),
    "test": ([[2143, 8]], [299641.0280, -327.7466858, 10417.10016, 958]),
    "test4": ([[24, 8]], [2637.251127, -27.83305252, 30.00000045, 0]),
    "testdcvis": ([[37, 3, 84, 84], [37, 0]], [14980146.30, 0, 6271, 0, 0]),
    "testhybridvis": ([[24, 3, 84, 84], [24, 1]], [8418087.706, 0, 1171.890008, 58, 0]),
}
"""What `official_demos.py` printed under mlagents 1.1.0."""
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="Unity's samples are not here")


def assert_reads(path, shapes, sums):
    demos = read_demo(path.read_bytes(), None)
    obs = [demos.obs[leaf.name] for leaf in demos.spec.observation]
    obs = [sensor / 255 if sensor.dtype == np.uint8 else sensor for sensor in obs]
    done = np.append(demos.last[:-1], demos.terminated[-1])
    ours = official_demos.summarise(obs, demos.action, demos.reward, done)
    assert ours == {"shapes": shapes, "sums": pytest.approx(sums, rel=1e-7)}, path


@needs_samples
@pytest.mark.parametrize("name", OFFICIAL)
def test_a_sample_has_the_values_that_the_official_library_gave(name):
    assert_reads(SAMPLES / f"{name}.demo", *OFFICIAL[name])


@needs_samples
@pytest.mark.skipif("PODRACE_MLAGENTS_PYTHON" not in os.environ, reason="needs ML-Agents' Python")
def test_every_sample_is_read_as_the_official_library_reads():
    files = sorted(SAMPLES.rglob("*.demo"))
    command = [os.environ["PODRACE_MLAGENTS_PYTHON"], official_demos.__file__, *files]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert len(files) >= len(OFFICIAL)
    for file, theirs in zip(files, json.loads(printed.splitlines()[-1]), strict=True):
        assert_reads(file, **theirs)


def delimited(blob):
    """Put a message's length before it, as a varint."""
    size = len(blob)
    prefix = b""
    while size > 127:
        prefix += bytes([size & 127 | 128])
        size >>= 7
    return prefix + bytes([size]) + blob


def floats(values):
    values = np.asarray(values, "<f4")
    return {"shape": values.shape, "floats": b"\n" + delimited(values.tobytes())}


def demo(observe=lambda i: [floats([i, -i])], records=6, steps=None, version=1, choice=1):
    """Record 2 ends an episode, and record 4 interrupts one. Choice 1 is forbidden throughout."""
    header = DemoHeader(version=version, steps=records if steps is None else steps)
    parts = [Brain(actions={"continuous": 1, "branches": [3]})]
    for i in range(records):
        flags = {"done": i in (2, 4), "interrupted": i == 4, "forbidden": b"\0\1\1"}
        action = {"continuous": np.float32(i / 2).tobytes(), "discrete": [choice]}
        parts.append(
            DemoPair(record={"reward": i, "observations": observe(i), **flags}, action=action)
        )
    start = delimited(header.SerializeToString()).ljust(33, b"\0")
    return start + b"".join(delimited(part.SerializeToString()) for part in parts)


def role(*leaves, choices=3):
    action = convert_space(spaces.Tuple([spaces.Box(-1, 1), spaces.Discrete(choices)]), "action")
    return RoleSpec(Space(leaves or (leaf(0, 2),)), action, masked=True)


def leaf(index, *shape, dtype=np.float32, **marks):
    low, high = np.zeros(shape, dtype), np.full(shape, 255 if dtype == np.uint8 else 1, dtype)
    return Leaf((index,), "box", np.dtype(dtype), low, high, **marks)


CLONING = resolve([python_layer("the test", {"env": "Env", "algorithm": {"cloning": "x"}})])


def load(data, spec=None, path="expert.demo"):
    if data is not None:
        Path(path).write_bytes(data)
    settings = CLONING.config.algorithm.cloning.model_copy(update={"demos": path})
    algorithm = CLONING.config.algorithm.model_copy(update={"cloning": settings})
    config = CLONING.config.model_copy(update={"algorithm": algorithm})
    resolved = dataclasses.replace(CLONING, config=config)
    spec = spec or role()
    return DemoLibrary(resolved, {"agent": spec}, ()).take("agent", spec)["cloning"]


@pytest.mark.parametrize("data", [demo(), demo(steps=0), demo() + b"\xff\xff"], ids=list("abc"))
def test_a_step_joins_a_record_to_the_next(data):
    demos = load(data)
    assert demos.obs["[0]"].tolist() == [[i, -i] for i in range(5)]
    assert demos.action.tolist() == [[1, 0], [1, 0.5], [1, 1], [1, 1], [1, 1]]
    assert demos.reward.tolist() == [1, 2, 3, 4, 5]
    assert np.flatnonzero(demos.terminated).tolist() == [1]
    assert np.flatnonzero(demos.last).tolist() == [1, 3, 4]
    assert demos.obs[MASK].tolist() == [[True, True, False]] * 5


def test_a_folder_gives_its_files_in_order_and_skips_other_files():
    Path("d").mkdir()
    files = {"b.DEMO": demo(records=3), "a.demo": demo(), "a.demo.meta": b"x", "._a.demo": b"x"}
    for name, data in files.items():
        Path("d", name).write_bytes(data)
    assert load(None, path="d").reward.tolist() == [1, 2, 3, 4, 5, 1, 2]


@pytest.mark.parametrize("channels_last", [True, False])
def test_a_file_may_lack_what_newer_players_say_of_their_sensors(channels_last):
    pixels = np.arange(24).reshape(2, 4, 3)
    image = floats(pixels / 255) | {"shape": (2, 4, 3) if channels_last else (3, 2, 4)}
    data = demo(lambda i: [image, {"shape": [0]}, floats(np.ones((5, 2))), floats([i])])
    camera = leaf(0, 3, 2, 4, dtype=np.uint8, form="image")
    demos = load(data, role(camera, leaf(1, 5, 2, form="entities"), leaf(2, 1, goal=True)))
    assert demos.obs["[0]"][0].tolist() == pixels.transpose(2, 0, 1).tolist()
    assert demos.obs["[1]"].shape == (5, 5, 2) and demos.obs["[2]"][3] == 3


@pytest.mark.parametrize(
    ("data", "spec", "problem"),
    [
        (demo(steps=9), None, "cut short, after 6 of its 9 records"),
        (demo(steps=0)[:-3], None, "cut short, after 5 records"),
        (demo(records=1), None, "no whole step"),
        (demo(version=2), None, "version 2"),
        (b"version https://git-lfs.github.com/spec/v1\n" * 9, None, "neither a Unity .demo"),
        (demo(choice=3), None, r"in step 1, the action \[3.\] is outside"),
        (demo(lambda i: [floats([0, np.nan if i == 3 else 0])]), None, "in step 4, .* is nan"),
        (demo(), role(leaf(0, 7)), r"observation space is \[0\] Box\(7\), not \[0\] Box\(2\)"),
        (demo(), role(choices=4), r"action space is .*Discrete\(4\), not .*Discrete\(\[3\]\)"),
        (None, None, "no demonstrations at"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused_by_name(data, spec, problem):
    with pytest.raises(InputError, match=problem) as refusal:
        load(data, spec)
    assert "expert.demo" in str(refusal.value)


def test_every_truncation_is_refused():
    intact = demo()
    for size in range(len(intact)):
        with pytest.raises(InputError, match="cut short"):
            load(intact[:size])


@pytest.mark.parametrize("rounds", [300, pytest.param(2000, marks=pytest.mark.long)])
def test_a_damaged_file_is_refused_or_gives_valid_steps(rounds):
    picture = {
        "shape": (3, 4, 5),
        "compression": 1,
        "png": png.compress(np.ones((3, 4, 5), np.uint8), 1)[0],
    }
    intact = np.frombuffer(demo(lambda i: [floats([i, 1]), picture], records=4), np.uint8)
    spec = role(leaf(0, 2), leaf(1, 3, 4, 5, dtype=np.uint8, form="image"))
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(rounds):
        data = intact.copy()
        places = rng.integers(len(intact), size=rng.integers(1, 4))
        data[places] = rng.choice([0, 1, 127, 128, 255, rng.integers(256)], len(places))
        variants = data, np.delete(data, places[0]), np.insert(data, places[0], 8)
        data = variants[rng.choice(3, p=[0.8, 0.1, 0.1])]
        try:
            demos = load(data.tobytes(), spec)
        except InputError:
            refused += 1
            continue
        assert np.isfinite(demos.obs["[0]"]).all() and demos.obs["[1]"].shape[1:] == (3, 4, 5)
        assert set(demos.action[:, 0]) <= {0, 1, 2} and (abs(demos.action[:, 1]) <= 1).all()
    assert rounds / 2 < refused < rounds
