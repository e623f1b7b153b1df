"""The stand-in player, as an env and under `podrace-learn`."""

from contextlib import closing
from pathlib import Path

import yaml

import standin
from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.core.heartbeat import Heartbeat
from podrace.envs.source import EnvSource
from podrace.runs.folder import Run
from podrace.training.display import Silent
from podrace.unity.mlagents.flags import build_parser
from podrace.unity.mlagents.learn import learn as run_learn
from tests.support import ROOT

CONFIGS = ROOT / "standin" / "configs"


def build(name="Player", **options):
    """Install a stand-in player in the working folder, and return its path."""
    return standin.install(Path.cwd(), name, journal=str(Path("journal").absolute()), **options)


def journal(event):
    """Return what the stand-in players recorded for one kind of event."""
    return standin.read_journal(Path("journal"), event)


def resolved(player, kwargs=(), **settings):
    env = {"id": f"unity:{player}", "kwargs": dict(kwargs)}
    return resolve([python_layer("the test", {"env": env, **settings})])


def open_players(player, count=1, kwargs=(), **settings):
    source = EnvSource.find(resolved(player, kwargs, **settings))
    return closing(source.open(Heartbeat(), range(count), 0))


class Notes(Silent, list):
    note = list.append


def learn(config, *flags):
    """Run `podrace-learn` in this process. Returns the run and its notes."""
    if isinstance(config, dict):
        Path("trainer.yaml").write_text(yaml.safe_dump(config))
        config = "trainer.yaml"
    notes = Notes()
    quiet = ["--set", "metrics.report=false"]
    arguments = vars(build_parser().parse_args([*quiet, *map(str, (config, *flags))]))
    run_learn(arguments, notes)
    return Run(Path("results", arguments.get("checkpoint_settings.run_id", "ppo"))), notes


def scalars(folder):
    """Read TensorBoard's files by their record format: each tag's values, by step."""
    from tensorboardX.proto.event_pb2 import Event

    values = {}
    for path in sorted(Path(folder).glob("events.out.tfevents.*")):
        data = path.read_bytes()
        while data:
            size = int.from_bytes(data[:8], "little")
            event = Event.FromString(data[12 : 12 + size])
            data = data[16 + size :]
            for value in event.summary.value:
                kind = value.WhichOneof("value")
                values.setdefault(value.tag, {})[event.step] = getattr(value, kind)
    return values
