"""Writes ML-Agents' results folder, beside podrace's own files."""

import contextlib
import importlib.metadata
import json
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from podrace.config.layers import file_layer
from podrace.config.schema import Config
from podrace.core.errors import InputError, import_extra
from podrace.core.learner import LearnerState
from podrace.league import snapshot_pool
from podrace.runs import checkpoints, events, folder, logs
from podrace.runs.checkpoints import Checkpoint
from podrace.runs.events import EventFile
from podrace.runs.files import discard, remove, write_atomically, writing
from podrace.training.hooks import RoundReport
from podrace.unity.mlagents.reading import read_options
from podrace.unity.mlagents.schema import Options
from podrace.unity.mlagents.summaries import REWARD_TAG, SummaryBuffer, console_line

CONFIGURATION = "configuration.yaml"
RUN_LOGS = "run_logs"
_STATUS = f"{RUN_LOGS}/training_status.json"
_TIMERS = f"{RUN_LOGS}/timers.json"
_RUN_FILES = (
    folder.CONFIG,
    folder.SUMMARY,
    folder.LEAGUE,
    folder.REPORT,
    logs.METRICS,
    logs.EPISODES,
    logs.SPANS,
    _STATUS,
    _TIMERS,
)
_RUN_FOLDERS = (checkpoints.FOLDER, snapshot_pool.FOLDER)


def holds_results(run: Path) -> bool:
    """Return whether a folder holds a run. Players' logs alone may be from a failed start."""
    if run.exists() and not run.is_dir():
        raise InputError(f"{run} is a file. Choose another --run-id.")
    return any(path.name not in (RUN_LOGS, ".lock") for path in run.glob("*"))


def _file_name(behavior: str) -> str:
    """Return a behavior's name, escaped if it is not safe in a path or is taken by another file."""
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*%]', lambda match: quote(match[0], safe=""), behavior)
    is_taken = name.lower() in (*_RUN_FILES, *_RUN_FOLDERS, RUN_LOGS, CONFIGURATION)
    return f"{name}%" if is_taken or not name.strip(". ") else name


class _BehaviorLog:
    """One behavior's folder and event file, and what has been recorded for it so far."""

    def __init__(self, path: Path, step: int, summaries: SummaryBuffer) -> None:
        with writing(path):
            path.mkdir(exist_ok=True)
            self.events = EventFile(path, step)
        self.path = path
        self.step = step
        self.summaries = summaries
        self.mean_reward: float | None = None


class ResultsWriter:
    """A `RunHook` that writes ML-Agents' summaries, models and status files.

    Each role is a behavior. As in ML-Agents, a behavior's step is its own count of transitions.
    """

    def __init__(self, options: Options, note: Callable[[str], None]) -> None:
        self._options = options
        self._note = note
        import_extra("onnx", "unity")
        self._to_onnx = import_extra("podrace.export.model", "unity").to_onnx
        self._behaviors: dict[str, _BehaviorLog] = {}
        self._status: dict[str, Any] = {}
        self._files_to_delete: list[Path] = []
        """Old models that another program had open. Each save tries them again."""

    @classmethod
    def for_stored_run(cls, run: Path, note: Callable[[str], None]) -> "ResultsWriter | None":
        """Return a writer for resuming `run`, or None if `podrace-learn` did not make that run."""
        path = run.expanduser() / CONFIGURATION
        return cls(read_options([file_layer(path)]), note) if path.is_file() else None

    def open(self, run: Path, config: Config, resumed: Checkpoint | None) -> None:
        self._run = run
        self._config = config
        scores = resumed.progress["scores"] if resumed else {}
        self._first_steps = {role: counts["transitions"] for role, counts in scores.items()}
        with writing(run):
            if resumed is None:
                _remove_earlier_run(run)
            (run / RUN_LOGS).mkdir(exist_ok=True)
        with contextlib.suppress(OSError, ValueError, TypeError):
            self._status = dict(json.loads((run / _STATUS).read_bytes()))
        write_atomically(run / CONFIGURATION, _configuration(self._options, config.seed).encode())

    def after_round(self, report: RoundReport) -> bool:
        saved = False
        for name, value in report.metrics.items():
            match = re.fullmatch(r"roles/(.*)/transitions", name, re.DOTALL)
            if match and not self._config.role(match[1]).fixed:
                saved |= self._advance(match[1], int(value), report)
        return saved

    def close(self, final: Checkpoint | None, summary: Mapping[str, Any]) -> None:
        if final is not None:
            for role in final.roles:
                if role not in self._behaviors and not self._config.role(role).fixed:
                    self._add_behavior(role, final)
        for behavior in self._behaviors.values():
            with contextlib.suppress(OSError):
                behavior.events.close()
        if final is not None:
            for role in self._behaviors:
                if role in final.roles:
                    self._export_final_model(role, final)
            self._write_status(final)
            self._write_timers(summary)

    def _advance(self, role: str, step: int, report: RoundReport) -> bool:
        """Move a behavior on to `step`, and write what is due. Return whether it saved a model."""
        behavior = self._behaviors.get(role) or self._add_behavior(role, report.snapshot())
        trainer = self._options.trainer(role)
        previous_step = behavior.step
        behavior.step = step
        if step > previous_step:  # A frozen or finished behavior's buffer would never be flushed.
            behavior.summaries.add(report)
        summary_step = step // trainer.summary_freq * trainer.summary_freq
        if summary_step > previous_step:
            self._write_summary(role, summary_step, report.metrics["seconds"])
        interval = trainer.steps_between_checkpoints
        if step // interval <= previous_step // interval:
            return False
        checkpoint = report.snapshot()
        self._save_model(role, checkpoint)
        self._write_status(checkpoint)
        return True

    def _add_behavior(self, role: str, checkpoint: Checkpoint) -> _BehaviorLog:
        """Start a behavior's log, with its settings as the first event."""
        behavior = self._behaviors[role] = _BehaviorLog(
            path=self._run / _file_name(role),
            step=self._first_steps.get(role, 0),
            summaries=SummaryBuffer(
                role, checkpoint.roles[role].spec, self._config.algorithm_of(role)
            ),
        )
        settings = self._options.trainer(role).model_dump(mode="json")
        lines = yaml.safe_dump(settings, sort_keys=False).splitlines()
        behavior.events.write(0, {"Hyperparameters": "".join(f"    {line}\n" for line in lines)})
        return behavior

    def _write_summary(self, role: str, step: int, seconds: float) -> None:
        behavior = self._behaviors[role]
        values = behavior.summaries.flush(step)
        behavior.mean_reward = values.get(REWARD_TAG, behavior.mean_reward)
        with writing(behavior.path):
            behavior.events.write(step, values)
        self._note(console_line(role, step, seconds, values))

    def _save_model(self, role: str, checkpoint: Checkpoint) -> tuple[dict[str, Any], bytes]:
        """Write a behavior's model, and its weights where ML-Agents has a .pt file.

        Return its entry in the status file, and the model.
        """
        behavior = self._behaviors[role]
        saved = checkpoint.roles[role]
        model_path, weights_path = self._model_files(role, behavior.step)
        model = self._to_onnx(saved, unity=True)
        write_atomically(model_path, model)
        weights_only = saved._replace(state=LearnerState(weights=saved.state.weights, training={}))
        checkpoints.write(weights_path, Checkpoint(checkpoint.env_steps, {role: weights_only}, {}))
        entry = {
            "steps": behavior.step,
            "file_path": str(model_path),
            "reward": behavior.mean_reward,
            "creation_time": time.time(),
            "auxillary_file_paths": [str(weights_path)],  # ML-Agents spells it so.
        }
        self._record_model(role, entry)
        return entry, model

    def _record_model(self, role: str, entry: dict[str, Any]) -> None:
        """List a saved model in the status, and delete those beyond `keep_checkpoints`."""
        status = self._status.setdefault(role, {})
        entries = [old for old in status.get("checkpoints", ()) if old["steps"] != entry["steps"]]
        entries.append(entry)
        keep = self._options.trainer(role).keep_checkpoints
        while 0 < keep < len(entries):
            self._files_to_delete += self._model_files(role, int(entries.pop(0)["steps"]))
        self._files_to_delete = [path for path in self._files_to_delete if not discard(path)]
        status["checkpoints"] = entries

    def _model_files(self, role: str, step: int) -> tuple[Path, Path]:
        """Return the paths of the model and of the weights at one step."""
        name = _file_name(role)
        directory = self._run / name
        return directory / f"{name}-{step}.onnx", directory / f"{name}-{step}.safetensors"

    def _export_final_model(self, role: str, final: Checkpoint) -> None:
        entry, model = self._save_model(role, final)
        path = self._run / f"{_file_name(role)}.onnx"
        write_atomically(path, model)
        self._status[role]["final_checkpoint"] = entry | {"file_path": str(path)}
        self._note(f"Exported {path}.")

    def _write_status(self, checkpoint: Checkpoint) -> None:
        if ghosts := checkpoint.progress["ghosts"]:
            for role, state in ghosts["roles"].items():
                self._status.setdefault(role, {})["elo"] = state["elo"]
        for name, number in checkpoint.progress["lessons"]["numbers"].items():
            self._status.setdefault(name, {})["lesson_num"] = number
        version = importlib.metadata.version("podrace")
        metadata = {"stats_format_version": "0.3.0", "podrace_version": version}
        text = json.dumps(self._status | {"metadata": metadata}, indent=4)
        write_atomically(self._run / _STATUS, text.encode())

    def _write_timers(self, summary: Mapping[str, Any]) -> None:
        children = {
            kind: {"total": seconds, "count": 1, "self": seconds}
            for kind, seconds in summary["time_s"].items()
        }
        timers = {"name": "root", "total": summary["seconds"], "count": 1, "children": children}
        write_atomically(self._run / _TIMERS, json.dumps(timers, indent=4).encode())


def _configuration(options: Options, seed: int) -> str:
    """Return the text of `configuration.yaml`, in a form that ML-Agents can read too."""
    data = options.model_dump(mode="json")
    data["env_settings"]["seed"] = seed
    # ML-Agents refuses null for a reward signal or for the port.
    for trainer in filter(None, (data["default_settings"], *data["behaviors"].values())):
        signals = trainer["reward_signals"]
        trainer["reward_signals"] = {name: signal for name, signal in signals.items() if signal}
    if data["env_settings"]["base_port"] is None:
        del data["env_settings"]["base_port"]
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True)


def _remove_earlier_run(run: Path) -> None:
    """Delete the files of an earlier run that would mix with this one's. Other files stay.

    So do event files and models that a program has open, as TensorBoard often has. A new event
    file tells TensorBoard to drop what the earlier ones hold.
    """
    if (run / folder.CONFIG).exists():  # It is deleted after them, so a second try finds it.
        for name in _RUN_FOLDERS:
            remove(run / name)
    for name in _RUN_FILES:
        remove(run / name)
    stale = list(run.glob(events.PATTERN))
    for directory in run.glob("*/"):
        is_another_run = any((directory / name).exists() for name in (CONFIGURATION, folder.CONFIG))
        if not is_another_run:
            pattern = rf"{re.escape(directory.name)}-\d+\.safetensors"
            weights = [path for path in directory.glob("*") if re.fullmatch(pattern, path.name)]
            stale += [*directory.glob(events.PATTERN), *weights]
            stale += [path.with_suffix(".onnx") for path in weights]
    for path in stale:
        discard(path)
