"""Starting and resuming runs."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter
from typing import Any

from podrace.api.containment import contained
from podrace.api.planning import Plan, make_plan
from podrace.api.progress import Callback, Display, PlainLines, Silent
from podrace.api.rules import check_statistics
from podrace.api.stored import check_fit, open_checkpoint, stored_layers
from podrace.config.layers import Layer, python_layer, target_layer
from podrace.config.resolve import Resolved, resolve
from podrace.config.yaml_writer import to_yaml
from podrace.core.errors import InputError
from podrace.core.spans import Ledger, span
from podrace.envs.source import EnvSource
from podrace.runs import folder
from podrace.runs.checkpoints import Checkpoint, Shelf
from podrace.runs.files import write_atomically
from podrace.runs.folder import Run

PathLike = str | os.PathLike[str]
Callbacks = Callback | Sequence[Callback] | None

_TO_GO_ON = {"env_steps": "raise --steps", "mean_return": "raise --target-return"}


def train(
    target: Any,
    *,
    run_dir: PathLike | None = None,
    init_from: PathLike | None = None,
    callback: Callbacks = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train an agent, and return its run.

    `target` is a YAML file, an env's name, or a function that makes an env. `settings` are the
    config's top-level keys, such as `seed=0` or `stop={"steps": 100_000}`. `init_from` is a run or
    a checkpoint file whose weights to start from. `callback` gets a `Progress` after each round.
    On Ctrl-C the run is saved, and then KeyboardInterrupt is raised.
    """
    layers = [target_layer(target), python_layer("train()", settings)]
    return start_run(layers, run_dir, init_from, callback, _display(quiet))


def resume(
    path: PathLike,
    *,
    env: Any = None,
    callback: Callbacks = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Continue a run from its latest checkpoint. `stop["steps"]` is a total, not an increment.

    `env` replaces the stored env, which a run needs if no file can name its own, as with a lambda.
    """
    changes = python_layer("resume()", settings | ({} if env is None else {"env": env}))
    return resume_run(path, [changes], callback, _display(quiet))


def start_run(
    layers: Sequence[Layer],
    run_dir: PathLike | None,
    init_from: PathLike | None,
    callback: Callbacks,
    display: Display,
) -> Run:
    with _Launch(callback, display) as launch:
        checkpoint, file = None, None
        if init_from is not None:
            checkpoint, file = open_checkpoint(init_from, "latest")
            # A custom network is code, which only the user's own settings may name.
            inherited = {key: value for key, value in checkpoint.network.items() if key != "custom"}
            layers = [Layer(str(file), {"network": inherited}), *layers]
        resolved = resolve(layers)
        path = None if run_dir is None else Path(run_dir).expanduser()
        if path is not None:
            folder.refuse_if_used(path)
        plan = launch.plan(resolved, checkpoint, steps_done=0)
        path = folder.create(path, plan.config.name or plan.config.env.label.rpartition("/")[2])
        with folder.claimed(path):
            folder.refuse_if_used(path)
            recipe = f", with {resolved.recipe}" if resolved.recipe else ""
            display.note(f"Training on {plan.config.env.label} in {path}{recipe}.")
            if file is not None:
                display.note(f"Starting from the weights in {file}.")
            return launch.run(plan, path, checkpoint, init_from=file and file.resolve())


def resume_run(
    path: PathLike, changes: Sequence[Layer], callback: Callbacks, display: Display
) -> Run:
    run = Run(path)
    with _Launch(callback, display) as launch, folder.claimed(run.path):
        resolved = resolve(stored_layers(run, changes), use_recipe=False)
        before = resolve(stored_layers(run, []), use_recipe=False).config
        if resolved.config.algorithm.name != before.algorithm.name:
            raise resolved.error("algorithm.name", "a run keeps its algorithm. Use --init-from.")
        checkpoint, file = Shelf(run.path).get("latest")
        if rule := _already_met(resolved, checkpoint):
            advice = _TO_GO_ON.get(rule.split()[0], "change that stop rule")
            display.note(f"{run.path} has already reached {rule}. To go on, {advice}.")
            if run.summary["status"] != "finished":
                folder.write_summary(
                    run.path, run.summary | {"status": "finished", "stop_reason": rule}
                )
            return run
        plan = launch.plan(resolved, checkpoint, checkpoint.env_steps)
        display.note(f"Resuming from {file}.")
        return launch.run(plan, run.path, checkpoint, init_from=None)


def _already_met(resolved: Resolved, checkpoint: Checkpoint) -> str | None:
    stop, progress = resolved.config.stop, checkpoint.progress
    episodes = next((board["episodes"] for board in progress["scores"].values()), 0)
    counters = {
        "env_steps": checkpoint.env_steps,
        "seconds": progress["seconds"],
        "episodes": episodes,
    }
    met = [str(rule) for rule in stop.budgets if rule.holds(counters)]
    met += [str(rule) for rule in stop.targets if str(rule) == progress["target_reached"]]
    return met[0] if met else None


def _display(quiet: bool) -> Display:
    return Silent() if quiet else PlainLines()


class _Launch(ExitStack):
    """The steps that a new run and a resumed one share."""

    def __init__(self, callback: Callbacks, display: Display) -> None:
        super().__init__()
        self._started = perf_counter()
        self._display = display
        self._callbacks = [callback] if callable(callback) else list(callback or ())
        if not all(map(callable, self._callbacks)):
            raise InputError("callback must be a function of one argument, or a list of them.")

    def __enter__(self) -> "_Launch":
        Ledger("main")
        self._interrupts, self._reaper = self.enter_context(contained())
        return self

    def plan(self, resolved: Resolved, checkpoint: Checkpoint | None, steps_done: int) -> Plan:
        config = resolved.config
        with span("start"):
            source = EnvSource.find(resolved)
            plan = make_plan(resolved, source, steps_done, self._interrupts, self._reaper)
            from podrace.algorithms.setup import learner_class
            from podrace.nets.model import Blueprint

            metric_names = getattr(learner_class(config.algorithm), "metric_names", tuple)
            check_statistics(resolved, metric_names())
            if checkpoint is not None:
                check_fit(resolved, checkpoint, plan.probe.roles)
            for role, spec in plan.probe.roles.items() if config.network.custom else ():
                # Building a user's network now finds its faults before there is a folder.
                Blueprint(role, spec, config.network, config.seed).acting.to_arrays()
        return plan

    def run(
        self, plan: Plan, path: Path, checkpoint: Checkpoint | None, *, init_from: Path | None
    ) -> Run:
        with span("start"):
            from podrace.api.session import Origin, Session

            self._display.note(f"Layout: {plan.layout} ({plan.reason}).")
            if (used := plan.devices.names()) != {"actors": ["cpu:0"], "learners": ["cpu:0"]}:
                jobs = (f"{job} on {', '.join(names)}" for job, names in used.items())
                self._display.note(f"Devices: {'; '.join(jobs)}.")
            for _, message in plan.warnings:
                self._display.note(f"Warning: {message}")
            write_atomically(path / folder.CONFIG, to_yaml(plan.config).encode())
            origin = Origin(self._started, checkpoint, init_from)
            parts = self._callbacks, self._display, self._interrupts, self._reaper
            session = Session(plan, origin, path, *parts)
        session.run()
        return Run(path)
