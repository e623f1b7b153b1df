"""Real signals to a real trainer, whose envs have children of their own."""

import contextlib
import os
import signal
from pathlib import Path

import psutil
import pytest
import yaml

import podrace
from podrace.runs.checkpoints import CheckpointManager
from tests.support import alive, env_with, finish, python, settings, wait_until


@pytest.mark.parametrize(
    ("signals", "layout"),
    [
        ([signal.SIGINT], {"workers": 0}),
        ([signal.SIGINT], {"workers": 2, "inference": "local"}),
        ([signal.SIGTERM], {"workers": 2, "inference": "central"}),
        ([signal.SIGINT, signal.SIGINT], {"workers": 2, "inference": "central"}),
        ([signal.SIGKILL], {"workers": 0}),
        ([signal.SIGKILL], {"workers": 2, "inference": "central"}),
    ],
)
def test_a_signal_leaves_nothing_behind(signals, layout):
    Path("children").mkdir()
    config = settings(env=env_with("Faulty", child="children"), layout=layout, stop={"steps": 1e9})
    Path("run.yaml").write_text(yaml.safe_dump(config))
    trainer = python(
        "-m", "podrace", "train", "run.yaml", "--run-dir", "run", start_new_session=True
    )
    try:
        metrics = Path("run/metrics.jsonl")
        wait_until(lambda: metrics.exists() and metrics.read_text().count("\n") > 1)
        family = psutil.Process(trainer.pid).children(recursive=True)
        for file in Path("children").iterdir():
            with contextlib.suppress(psutil.NoSuchProcess):
                family.append(psutil.Process(int(file.name)))
        assert len(set(family)) > 8 + layout["workers"]
        segments = set()
        for process in (psutil.Process(trainer.pid), *family):
            with contextlib.suppress(psutil.Error):
                segments |= {it.path for it in process.memory_maps() if "/dev/shm/" in it.path}
        for number in signals:
            # A terminal sends Ctrl-C to the whole foreground group.
            (os.killpg if number == signal.SIGINT and layout["workers"] else os.kill)(
                trainer.pid, number
            )
    finally:
        result = finish(trainer, timeout=60)

    wait_until(lambda: not any(map(alive, family)), timeout=10)
    assert not [path for path in segments if Path(path).exists()]
    if signals in ([signal.SIGINT], [signal.SIGTERM]):
        summary = podrace.Run("run").summary
        assert (result.returncode, result.stderr) == (128 + signals[0], "")
        assert (summary["status"], summary["stop_reason"]) == ("interrupted", signals[0].name)
        checkpoint = CheckpointManager(Path("run")).get("latest")[0]
        assert checkpoint.env_steps == summary["env_steps"] > 0
        assert checkpoint.roles["agent"].state.training["updates"] == checkpoint.env_steps // 128
        assert result.stdout.endswith("Continue with: podrace resume run\n")
