"""The registry of targets."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest

from podrace.config import targets
from podrace.config.layers import target_layer
from podrace.config.resolve import resolve
from podrace.config.targets import EntryPoint, TargetKind
from podrace.core.errors import InputError
from podrace.core.heartbeat import Heartbeat
from podrace.envs.factories.base import EnvFactory
from podrace.envs.source import EnvSource


def entry_points(record):
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if isinstance(value, EntryPoint):
            yield value
        elif dataclasses.is_dataclass(value):
            yield from entry_points(value)


@pytest.mark.parametrize("kind", [*targets.KINDS, targets.GYMNASIUM], ids=lambda kind: kind.name)
def test_every_entry_point_exists(kind):
    assert all(callable(entry_point.load()) for entry_point in entry_points(kind))


@pytest.mark.parametrize(
    ("env_id", "kind", "recipe"),
    [
        ("unity:", "Unity", ""),
        ("fmu:/models/tank", "FMU", "/models/tank"),
        ("/models/Tank.FMU", "FMU", "/models/Tank.FMU"),
        ("pettingzoo:classic/tictactoe_v3", "PettingZoo", "tictactoe-v3"),
        ("openspiel:kuhn_poker", "OpenSpiel", "kuhn_poker"),
        ("envpool:ALE/Pong-v5", "EnvPool", "Atari"),
        ("jax:CartPole-v1", "JAX", "CartPole-v1"),
        ("ale_py:PongNoFrameskip-v4", "Atari", "Atari"),
        ("CartPole-v1", "Gymnasium", "CartPole-v1"),
        ("my_unity:make", "Gymnasium", "my_unity:make"),
    ],
)
def test_an_id_gives_its_kind_and_its_recipe_name(env_id, kind, recipe):
    assert (targets.kind_of(env_id).name, targets.recipe_name(env_id)) == (kind, recipe)


def test_a_layer_without_an_id_is_anchored_for_every_kind(tmp_path):
    env = {"kwargs": {"reward": "task.py:reward"}}
    targets.anchor_env(env, tmp_path)
    assert env == {"kwargs": {"reward": f"{tmp_path.resolve() / 'task.py'}:reward"}}


def test_a_file_of_no_known_suffix_is_read_as_the_first_demo_format():
    assert targets.demo_format_of(Path("expert.bin")).suffix == ".demo"


def test_a_missing_extra_is_named():
    with pytest.raises(InputError, match="needs the fmu extra"):
        EntryPoint("podrace.no_such_module:Factory", "fmu").load()


class PendulumFactory(EnvFactory):
    def make(self, request):
        return gymnasium.make("Pendulum-v1")


def test_one_entry_adds_a_kind_of_target(monkeypatch):
    kind = TargetKind(name="Toy", prefix="toy:", factory=EntryPoint(f"{__name__}:PendulumFactory"))
    monkeypatch.setattr(targets, "KINDS", (*targets.KINDS, kind))
    env = EnvSource.find(resolve([target_layer("toy:anything")])).open(Heartbeat(), range(2), 0)
    env.close()
    assert env.num_envs == 2


def test_options_anchors_and_advisors_need_neither_jax_nor_an_extra():
    code = (
        "import sys; from podrace.config.targets import KINDS\n"
        "for kind in KINDS:\n"
        "    [entry.load() for entry in (kind.options, kind.anchor, kind.advisor) if entry]\n"
        "print(sorted({'jax', 'grpc', 'fmpy', 'google.protobuf'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
