"""A full disk, a small /dev/shm, a damaged checkpoint and a second process lose no checkpoint."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import podrace
from podrace.runs import checkpoints
from podrace.runs.checkpoints import CheckpointManager
from tests.support import command, finish, python
from tests.support.replay import train_replay

EVERY_ROUND = {"every_steps": 128, "keep": 2, "best": "user/none"}

ON_SMALL_DISKS = """
import contextlib, pathlib, gymnasium, numpy, podrace
from tests.support.envs import Corridor
from tests.support.replay import train_replay
from podrace.workers.channel import Channel

def fill(path):
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))

fill("/dev/shm/ballast")
try:
    train_replay(
        "CartPole-v1",
        run_dir="disk/run",
        layout={"workers": 1, "inference": "central"},
        checkpoint={"every_steps": 128, "keep": 1, "best": "user/none"},
        callback=lambda progress: progress.env_steps == 384 and fill("disk/ballast"),
    )
except podrace.PodraceError as error:
    print(error)
try:
    podrace.resume("disk/run", quiet=True)
except podrace.PodraceError as error:
    print(error)
pathlib.Path("disk/ballast").unlink()
print([row["env_steps"] for row in podrace.resume("disk/run", layout={"workers": 0}).metrics])

import multiprocessing
here, there = map(Channel, multiprocessing.Pipe())
here.send(numpy.ones(200_000_000, numpy.uint8))
print(there.receive().sum())
"""


def test_a_disk_and_a_shared_memory_store_that_are_really_full():
    Path("disk").mkdir()
    mounts = "mount -t tmpfs -o size=1m disk disk && mount -t tmpfs -o size=64k shm /dev/shm"
    private = ["unshare", "-Urm", "sh", "-c", f'{mounts} && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.call([*private, "true"]):
        pytest.skip("this machine allows no private mounts")
    launch = f"import os; os.execvp('unshare', {[*private, sys.executable, '-c', ON_SMALL_DISKS]})"

    result = finish(python("-c", launch), timeout=600)

    assert result.returncode == 0, result.stderr
    lines = result.stdout.splitlines()
    assert all(line.endswith("written to: No space left on device.") for line in lines[:2])
    assert "step-000000000256" in lines[2]
    assert lines[-2:] == ["[128, 256, 384, 512]", "200000000"]


def test_a_damaged_newest_checkpoint_is_set_aside_and_displaces_no_good_one():
    run = train_replay("CartPole-v1", checkpoint=EVERY_ROUND, stop={"steps": 640})
    *_, older, newest = CheckpointManager(run.path).entries()
    newest.path.write_bytes(b"\0" * 100)

    with pytest.warns(UserWarning, match=f"{newest.path.name}.*Trying the one before"):
        podrace.resume(
            run.path, rollout={"length": 8}, quiet=True, callback=lambda progress: progress.stop()
        )

    kept = [
        checkpoints.read(entry.path).env_steps for entry in CheckpointManager(run.path).entries()
    ]
    assert kept == [older.env_steps, older.env_steps + 64]
    assert [row["env_steps"] for row in run.metrics][-2:] == kept
    assert Path(f"{newest.path}.damaged").read_bytes() == b"\0" * 100


def test_a_second_process_is_refused_and_touches_nothing():
    def try_to_resume(progress):
        if progress.env_steps == 384:
            (progress.path / "checkpoints/step-1.safetensors.partial").touch()
            before = {path: path.read_bytes() for path in progress.path.rglob("*.*")}
            second = command("resume", progress.path, "--steps", 10**4)
            assert (second.returncode, "Another process" in second.stderr) == (2, True)
            assert {path: path.read_bytes() for path in progress.path.rglob("*.*")} == before

    run = train_replay("CartPole-v1", checkpoint=EVERY_ROUND, callback=try_to_resume)
    assert [entry.env_steps for entry in CheckpointManager(run.path).entries()] == [384, 512]
