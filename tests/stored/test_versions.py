"""Each stored format has a version, and one from a later podrace is refused and left alone."""

import json
import re
from fnmatch import fnmatch

import pytest
import safetensors
import safetensors.numpy
import yaml

import podrace
from podrace.runs import recordings, replays
from podrace.runs.files import FORMAT_VERSION
from tests.stored.make import EXPECTED, HERE, RECORDING
from tests.stored.support import VERSIONS, contents, copy_of

CURRENT = f"v{FORMAT_VERSION}"
LATER = FORMAT_VERSION + 1
REFUSAL = f"has format version {LATER}, and this podrace reads .* Upgrade podrace"
UNVERSIONED = "*.jsonl", "events.out.tfevents.*", EXPECTED
"""The summary's version covers the logs, and events carry TensorBoard's own."""

USES = {
    "resume": lambda run: podrace.resume(run, quiet=True, stop={"steps": 10**6}),
    "init_from": lambda run: podrace.train("CartPole-v1", init_from=run, quiet=True),
    "evaluate": podrace.evaluate,
    "load": podrace.load,
    "export": podrace.export_onnx,
    "explain": podrace.explain,
    "report": podrace.write_report,
    "summary": lambda run: podrace.Run(run).summary,
    "metrics": lambda run: podrace.Run(run).metrics,
    "episodes": lambda run: podrace.Run(run).episodes,
    "league": lambda run: podrace.Run(run).league,
}


def versioned_files(folder):
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return [file for file in files if not any(fnmatch(file.name, name) for name in UNVERSIONED)]


def header_of(file):
    if file.suffix != ".safetensors":
        return {".json": json.loads, ".yaml": yaml.safe_load}[file.suffix](file.read_bytes())
    with safetensors.safe_open(file, "numpy") as opened:
        return json.loads(opened.metadata()["podrace"])


def write_later_version(file):
    """Replace the file with one from a later podrace, which may hold any other keys."""
    text = json.dumps({"format_version": LATER, "novelty": 1})
    if file.suffix == ".safetensors":
        safetensors.numpy.save_file({}, file, {"podrace": text})
    else:
        file.write_text(text)


@pytest.mark.parametrize("version", sorted(VERSIONS))
def test_every_file_carries_its_version(version):
    versions = {header_of(file)["format_version"] for file in versioned_files(HERE / version)}

    assert versions == {int(version.removeprefix("v"))}


@pytest.mark.parametrize("version", sorted(VERSIONS))
def test_no_file_names_a_path_or_a_host(version):
    absolute = re.compile(rb"""["' :](/\w+/\w+|[A-Z]:\\\\\w+)""")

    for name, data in contents(HERE / version).items():
        assert not absolute.search(data), name
        if "tfevents" in name:
            assert re.fullmatch(r"\w+/events\.out\.tfevents(\.\d+)+", name)


@pytest.mark.parametrize("use", USES)
def test_a_later_run_is_refused_and_left_alone(use):
    run = copy_of(f"{CURRENT}/kuhn")
    for file in versioned_files(run):
        if file.suffix != ".yaml":  # A config has a version of its own, which may stay.
            write_later_version(file)
    before = contents(run)

    with pytest.raises(podrace.InputError, match=REFUSAL):
        USES[use](run)

    assert contents(run) == before


def test_a_later_config_is_refused():
    config = copy_of(f"{CURRENT}/kuhn") / "config.yaml"
    write_later_version(config)

    with pytest.raises(podrace.InputError, match=rf"config\.yaml.*{REFUSAL}\.$"):
        podrace.train(config)


def test_a_later_checkpoint_is_not_passed_over_as_if_damaged():
    run = copy_of(f"{CURRENT}/cartpole")
    write_later_version(max(run.glob("checkpoints/step-*")))
    before = contents(run)

    with pytest.raises(podrace.InputError, match=REFUSAL):
        USES["resume"](run)

    assert contents(run) == before


def test_a_later_snapshot_replay_or_recording_is_refused():
    folder = copy_of(CURRENT)
    for file in folder.rglob("*.safetensors"):
        write_later_version(file)

    with pytest.raises(podrace.InputError, match=REFUSAL):
        podrace.load(folder / "kuhn/snapshots/player-0000.safetensors")
    with pytest.raises(podrace.InputError, match=REFUSAL), replays.opened(folder / "pendulum"):
        pass
    with pytest.raises(podrace.InputError, match=REFUSAL):
        recordings.read(folder / RECORDING)
