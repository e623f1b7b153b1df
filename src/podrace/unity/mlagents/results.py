"""Writes ML-Agents' results folder, beside podrace's own files."""

import contextlib
import importlib.metadata
import json
import re
import shutil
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
from podrace.runs.files import write_atomically, writing
from podrace.training.hooks import RoundReport
from podrace.unity.mlagents.reading import read_options
from podrace.unity.mlagents.schema import Options
from podrace.unity.mlagents.summaries import REWARD, Summary, console_line

CONFIGURATION, RUN_LOGS = "configuration.yaml", "run_logs"
_STATUS, _TIMERS = f"{RUN_LOGS}/training_status.json", f"{RUN_LOGS}/timers.json"
_LOGS = (logs.METRICS, logs.EPISODES, logs.SPANS)
_OWN_FILES = (folder.CONFIG, folder.SUMMARY, folder.LEAGUE, folder.REPORT, *_LOGS, _STATUS, _TIMERS)
_OWN_FOLDERS = (checkpoints.FOLDER, snapshot_pool.FOLDER)


def holds_results(run: Path) -> bool:
    """A player's log does not count: a run that never started may have left one."""
    if run.exists() and not run.is_dir():
        raise InputError(f"{run} is a file. Choose another --run-id.")
    return any(path.name not in (RUN_LOGS, ".lock") for path in run.glob("*"))


def file_name(behavior: str) -> str:
    """Escape what a path would not keep as text, and a name that the folder has another use for."""
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*%]', lambda found: quote(found[0], safe=""), behavior)
    taken = name.lower() in (*_OWN_FILES, *_OWN_FOLDERS, RUN_LOGS, CONFIGURATION)
    return f"{name}%" if taken or not name.strip(". ") else name


class _Behavior:
    """One behavior's folder, and how far its summaries and checkpoints have come."""

    def __init__(self, path: Path, step: int, summary: Summary) -> None:
        with writing(path):
            path.mkdir(exist_ok=True)
            self.events = EventFile(path, step)
        self.path, self.step, self.summary = path, step, summary
        self.reward: float | None = None


class Results:
    """A `Companion`. A behavior's step is its own count of transitions, as in ML-Agents."""

    def __init__(self, options: Options, note: Callable[[str], None]) -> None:
        self._options, self._note = options, note
        import_extra("onnx", "unity")
        self._to_onnx = import_extra("podrace.export.model", "unity").to_onnx
        self._behaviors: dict[str, _Behavior] = {}
        self._status: dict[str, Any] = {}

    @classmethod
    def of(cls, run: Path, note: Callable[[str], None]) -> "Results | None":
        """Return the companion of a stored run, if `podrace-learn` made it."""
        path = run.expanduser() / CONFIGURATION
        return cls(read_options([file_layer(path)]), note) if path.is_file() else None

    def open(self, run: Path, config: Config, resumed: Checkpoint | None) -> None:
        self._run, self._config = run, config
        scores = resumed.progress["scores"] if resumed else {}
        self._first_steps = {role: board["transitions"] for role, board in scores.items()}
        with writing(run):
            if resumed is None:
                self._clear()
            (run / RUN_LOGS).mkdir(exist_ok=True)
        with contextlib.suppress(OSError, ValueError, TypeError):
            self._status = dict(json.loads((run / _STATUS).read_bytes()))
        data = self._options.model_dump(mode="json")
        data["env_settings"]["seed"] = config.seed
        text = yaml.safe_dump(_as_ml_agents_reads(data), sort_keys=False, allow_unicode=True)
        write_atomically(run / CONFIGURATION, text.encode())

    def after_round(self, news: RoundReport) -> bool:
        saved = False
        for name, value in news.metrics.items():
            if not (found := re.fullmatch(r"roles/(.*)/transitions", name, re.DOTALL)):
                continue
            if self._config.role(role := found[1]).fixed:
                continue
            own = self._behaviors.get(role) or self._meet(role, news.snapshot())
            trainer, before, own.step = self._options.trainer(role), own.step, int(value)
            if own.step > before:  # A frozen or finished behavior would never be summarised.
                own.summary.add(news)
            if (step := own.step // trainer.summary_freq * trainer.summary_freq) > before:
                values = own.summary.take(step)
                own.reward = values.get(REWARD, own.reward)  # type: ignore[assignment]
                with writing(own.path):
                    own.events.write(step, values)
                self._note(console_line(role, step, news.metrics["seconds"], values))
            every = trainer.steps_between_checkpoints
            if own.step // every > before // every:
                self._save(role, checkpoint := news.snapshot())
                self._write_status(checkpoint)
                saved = True
        return saved

    def close(self, final: Checkpoint | None, summary: Mapping[str, Any]) -> None:
        for role in final.roles if final else ():
            if final and role not in self._behaviors and not self._config.role(role).fixed:
                self._meet(role, final)
        for own in self._behaviors.values():
            with contextlib.suppress(OSError):
                own.events.close()
        if final is None:
            return
        for role in (role for role in self._behaviors if role in final.roles):
            entry, model = self._save(role, final)
            path = self._run / f"{file_name(role)}.onnx"
            write_atomically(path, model)
            self._status[role]["final_checkpoint"] = entry | {"file_path": str(path)}
            self._note(f"Exported {path}.")
        self._write_status(final)
        children = {
            kind: {"total": s, "count": 1, "self": s} for kind, s in summary["time_s"].items()
        }
        timers = {"name": "root", "total": summary["seconds"], "count": 1, "children": children}
        write_atomically(self._run / _TIMERS, json.dumps(timers, indent=4).encode())

    def _meet(self, role: str, checkpoint: Checkpoint) -> _Behavior:
        summary = Summary(role, checkpoint.roles[role].spec, self._config.algorithm_of(role))
        step = self._first_steps.get(role, 0)
        own = self._behaviors[role] = _Behavior(self._run / file_name(role), step, summary)
        settings = yaml.safe_dump(
            self._options.trainer(role).model_dump(mode="json"), sort_keys=False
        )
        own.events.write(
            0, {"Hyperparameters": "".join(f"    {it}\n" for it in settings.splitlines())}
        )
        return own

    def _save(self, role: str, checkpoint: Checkpoint) -> tuple[dict[str, Any], bytes]:
        """Write a model, and in place of a .pt file the behavior's weights. Drop the oldest."""
        own, saved = self._behaviors[role], checkpoint.roles[role]
        model, weights = self._files(role, own.step)
        alone = {role: saved._replace(state=LearnerState(saved.state.weights, {}))}
        write_atomically(model, exported := self._to_onnx(saved, unity=True))
        checkpoints.write(weights, Checkpoint(checkpoint.env_steps, alone, {}))
        entry = {
            "steps": own.step,
            "file_path": str(model),
            "reward": own.reward,
            "creation_time": time.time(),
            "auxillary_file_paths": [str(weights)],
        }
        status = self._status.setdefault(role, {})
        listed = [it for it in status.get("checkpoints", ()) if it["steps"] != own.step] + [entry]
        keep = self._options.trainer(role).keep_checkpoints
        for old in listed[:-keep] if keep > 0 else ():
            for path in self._files(role, int(old["steps"])):
                path.unlink(missing_ok=True)
        status["checkpoints"] = listed[-keep:] if keep > 0 else listed
        return entry, exported

    def _files(self, role: str, step: int) -> list[Path]:
        name = file_name(role)
        return [self._run / name / f"{name}-{step}.{kind}" for kind in ("onnx", "safetensors")]

    def _write_status(self, checkpoint: Checkpoint) -> None:
        progress, version = checkpoint.progress, importlib.metadata.version("podrace")
        for role, line in (progress["ghosts"] or {"roles": {}})["roles"].items():
            self._status.setdefault(role, {})["elo"] = line["elo"]
        for name, number in progress["lessons"]["numbers"].items():
            self._status.setdefault(name, {})["lesson_num"] = number
        metadata = {"stats_format_version": "0.3.0", "podrace_version": version}
        text = json.dumps(self._status | {"metadata": metadata}, indent=4)
        write_atomically(self._run / _STATUS, text.encode())

    def _clear(self) -> None:
        """Remove what an earlier run here would mix into this one. Anything else stays."""
        run = self._run
        old = [*run.glob(events.PATTERN)]
        for own in (it for it in run.glob("*/") if not (it / CONFIGURATION).exists()):
            if not (own / folder.CONFIG).exists():  # Either would make it a run of its own.
                name = rf"{re.escape(own.name)}-\d+\.safetensors"
                weights = [it for it in own.glob("*") if re.fullmatch(name, it.name)]
                old += [*own.glob(events.PATTERN), *weights]
                old += [path.with_suffix(".onnx") for path in weights]
        ours = (run / folder.CONFIG).exists()
        for path in (*old, *(run / name for name in _OWN_FILES)):
            path.unlink(missing_ok=True)
        for name in _OWN_FOLDERS if ours else ():
            shutil.rmtree(run / name, ignore_errors=True)


def _as_ml_agents_reads(data: dict[str, Any]) -> dict[str, Any]:
    """Its reader takes no null for a reward signal or a port."""
    for trainer in filter(None, (data["default_settings"], *data["behaviors"].values())):
        trainer["reward_signals"] = {k: it for k, it in trainer["reward_signals"].items() if it}
    if data["env_settings"]["base_port"] is None:
        del data["env_settings"]["base_port"]
    return data
