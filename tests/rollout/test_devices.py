"""Layouts on virtual CPU devices, of which conftest.py makes four."""

import os
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import podrace
from podrace.config.devices import DeviceLayout
from podrace.core import large_arrays
from podrace.nets import devices
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.inference import Inference
from podrace.runs.checkpoints import CheckpointManager
from tests.support import train
from tests.support.replay import train_replay

LONG = pytest.mark.long


def weights(run):
    return CheckpointManager(run.path).get("latest")[0].roles["agent"].state.weights


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1gpu", ((0,), (0,))),
        ("a0_l12", ((0,), (1, 2))),
        ("a01_l0123", ((0, 1), (0, 1, 2, 3))),
        ("a10,_l9,11", ((10,), (9, 11))),
        ("acpu_l0", (None, (0,))),
    ],
)
def test_the_layout_notation_is_parsed(text, expected):
    assert DeviceLayout.parse(text) == expected


OPTIONS = {"rollout": {"lag": 1}, "algorithm": {"learning_rate": 0.01}, "kernels": False}


@pytest.fixture(scope="module")
def one_device_weights(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("one device") / "run"
    return weights(train("Pendulum-v1", run_dir=run_dir, **OPTIONS))


@pytest.mark.parametrize(
    ("text", "layout", "actors", "learners"),
    [
        ("1gpu", {}, [0], [0]),
        ("a23_l013", {}, [2, 3], [0, 1, 3]),
        ("a12_l0", {"workers": 2}, [1, 2], [0]),
        ("acpu_l0", {"workers": 1, "inference": "local"}, [0], [0]),
        pytest.param("a0_l1", {"workers": 2, "inference": "central"}, [0], [1], marks=LONG),
        pytest.param("a0_l01", {}, [0], [0, 1], marks=LONG),
        pytest.param("a0_l12", {}, [0], [1, 2], marks=LONG),
        pytest.param("a12_l3", {"workers": 2}, [1, 2], [3], marks=LONG),
        pytest.param("acpu_l12", {"workers": 2, "inference": "local"}, [0], [1, 2], marks=LONG),
    ],
)
def test_every_layout_uses_its_devices_and_learns_what_one_device_does(
    text, layout, actors, learners, one_device_weights, monkeypatch
):
    acted, learned = set(), set()
    decide, put_rows = Inference.decide, DeviceMesh.put_rows

    def spy_on_acting(policy, *args):
        acted.update(device.id for device in policy.leaves[0].devices())
        return decide(policy, *args)

    def spy_on_learning(self, rows, padded_size):
        placed = put_rows(self, rows, padded_size)
        for shard in jax.device_put(placed, self.by_rows).addressable_shards:
            assert len(shard.data) == padded_size // len(learners)
            learned.add(shard.device.id)
        return placed

    monkeypatch.setattr(Inference, "decide", spy_on_acting)
    monkeypatch.setattr(DeviceMesh, "put_rows", spy_on_learning)

    run = train("Pendulum-v1", layout={"devices": text, **layout}, **OPTIONS)

    assert sorted(acted) == (actors if layout.get("inference") != "local" else [])
    assert sorted(learned) == learners
    assert run.summary["layout"]["devices"]["learners"] == [f"cpu:{index}" for index in learners]
    for name, values in weights(run).items():
        np.testing.assert_allclose(
            values, one_device_weights[name], atol=2e-4, rtol=1e-4, err_msg=name
        )
    if len(learners) > 1:
        resumed = podrace.resume(run.path, stop={"steps": 640}, quiet=True)
        assert resumed.summary["env_steps"] == 640


@pytest.mark.long
@pytest.mark.parametrize(
    ("target", "changes"),
    [
        (
            "CartPole-v1",
            {"network": {"memory": "gru", "sequence_length": 6}, "rollout": {"length": 13}},
        ),
        ("jax:Breakout-MinAtar", {"algorithm": {"name": "impala"}, "rollout": {"lag": 1}}),
    ],
)
def test_three_learners_match_one_with_memory_pixels_and_rows_that_do_not_divide(target, changes):
    one = weights(train(target, layout={"devices": "a1_l0"}, **changes))
    run = train(target, layout={"devices": "a03_l012"}, **changes)
    for name, values in weights(run).items():
        np.testing.assert_allclose(values, one[name], atol=1e-4, rtol=1e-4, err_msg=name)
    assert podrace.resume(run.path, stop={"steps": 700}, quiet=True).summary["env_steps"] >= 700


def test_a_learner_device_gets_its_rows_without_a_copy_on_the_host():
    rows = large_arrays.zeros((64, 4096), np.uint8)
    shards = DeviceMesh(jax.devices()[1:3]).put_rows(rows, 64).addressable_shards
    assert [shard.data.unsafe_buffer_pointer() for shard in shards] == [
        rows.ctypes.data,
        rows[32:].ctypes.data,
    ]


@pytest.mark.parametrize(
    ("text", "lag", "kinds"), [("a0_l1", 0, ["no_overlap"]), ("a0_l1", 1, []), ("a0_l01", 0, [])]
)
def test_separate_devices_at_lag_0_draw_a_warning(text, lag, kinds):
    run = train_replay("CartPole-v1", layout={"devices": text}, rollout={"lag": lag})
    assert [alarm["kind"] for alarm in run.summary["alarms"]] == kinds


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (
            {"devices": "a0_l14"},
            "needs device 4, which does not exist. The devices are: 0 is cpu:0, .* 3 is cpu:3",
        ),
        ({"devices": "gpu0"}, "must be auto, cpu, 1gpu, or a layout"),
        ({"devices": "a0_l11"}, "twice"),
        ({"devices": "a012_l3"}, "3 actor devices need as many rollout.groups"),
        (
            {"devices": "a1_l0", "inference": "local", "workers": 2},
            "local workers run inference on the CPU",
        ),
        ({"inference": "compiled"}, "needs an env written in JAX"),
    ],
)
def test_an_impossible_layout_is_refused(layout, message):
    with pytest.raises(podrace.InputError, match=message):
        train("CartPole-v1", layout=layout)


def test_a_card_that_jax_cannot_use_is_explained(monkeypatch, tmp_path):
    assert jax.devices()[0].platform == "cpu"
    monkeypatch.setenv("PATH", str(tmp_path))
    assert devices.unused_card() is None
    Path("nvidia-smi").write_text("#!/bin/sh\necho 'Some Card'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    assert "The Some Card is not in use: JAX_PLATFORMS hides it" in devices.unused_card()
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.setattr(devices.importlib.util, "find_spec", lambda name: None)
    assert 'pip install "podrace[cuda]"' in devices.unused_card()
    monkeypatch.setattr(devices.importlib.util, "find_spec", lambda name: True)
    assert "CUDA did not start (" in devices.unused_card()
    monkeypatch.setattr(shutil, "which", lambda name: str(tmp_path / name))
    monkeypatch.setattr(sys, "platform", "win32")
    assert "WSL2" in devices.unused_card()


def test_a_backend_that_fails_to_start_leaves_the_cpu(monkeypatch):
    answers = iter([RuntimeError("the card is busy"), ["the CPU"]])

    def local_devices():
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.setattr(jax, "local_devices", local_devices)
    monkeypatch.setattr(devices, "_start_errors", [])
    assert devices.start_jax() == ["the CPU"]
    assert devices._cuda_error() == " (the card is busy)"


@pytest.mark.parametrize("chosen", [None, "true"])
def test_gpu_memory_is_not_preallocated_unless_the_user_asks(chosen, monkeypatch):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    monkeypatch.delenv(name, raising=False)
    if chosen:
        monkeypatch.setenv(name, chosen)
    monkeypatch.setattr(jax, "local_devices", lambda: os.environ[name])
    assert devices.start_jax() == (chosen or "false")
