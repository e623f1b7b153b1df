"""Sends real signals to a trainer process whose envs have child processes of their own."""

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
        pytest.param([signal.SIGINT], {"workers": 2, "inference": "local"}, marks=pytest.mark.long),
        pytest.param(
            [signal.SIGTERM], {"workers": 2, "inference": "central"}, marks=pytest.mark.long
        ),
        pytest.param(
            [signal.SIGINT, signal.SIGINT],
            {"workers": 2, "inference": "central"},
            marks=pytest.mark.long,
        ),
        pytest.param([signal.SIGKILL], {"workers": 0}, marks=pytest.mark.long),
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
        descendants = psutil.Process(trainer.pid).children(recursive=True)
        for file in Path("children").iterdir():
            with contextlib.suppress(psutil.NoSuchProcess):
                descendants.append(psutil.Process(int(file.name)))
        assert len(set(descendants)) > 8 + layout["workers"]
        segments = set()
        for process in (psutil.Process(trainer.pid), *descendants):
            with contextlib.suppress(psutil.Error):
                paths = (mapping.path for mapping in process.memory_maps())
                segments |= {path for path in paths if "/dev/shm/" in path}
        for number in signals:
            if number == signal.SIGINT and layout["workers"]:
                os.killpg(trainer.pid, number)  # A terminal sends Ctrl-C to the whole group.
            else:
                os.kill(trainer.pid, number)
    finally:
        result = finish(trainer, timeout=60)

    wait_until(lambda: not any(map(alive, descendants)), timeout=10)
    assert not [path for path in segments if Path(path).exists()]
    if signals in ([signal.SIGINT], [signal.SIGTERM]):
        summary = podrace.Run("run").summary
        assert (result.returncode, result.stderr) == (128 + signals[0], "")
        assert (summary["status"], summary["stop_reason"]) == ("interrupted", signals[0].name)
        checkpoint = CheckpointManager(Path("run")).get("latest")[0]
        assert checkpoint.env_steps == summary["env_steps"] > 0
        assert checkpoint.roles["agent"].state.training["updates"] == checkpoint.env_steps // 128
        assert result.stdout.endswith(f"Continue with: podrace resume {Path('run').absolute()}\n")
