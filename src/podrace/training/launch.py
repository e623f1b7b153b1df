"""Starting and resuming runs."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from podrace.config.layers import Layer
from podrace.config.resolve import ResolvedConfig, resolve
from podrace.config.yaml_writer import to_yaml
from podrace.core.errors import InputError
from podrace.core.spans import Timer, span
from podrace.distributed.machines import dismiss_followers, reached
from podrace.envs.source import EnvSource
from podrace.planning.plan import Plan, make_plan
from podrace.planning.role_checks import describe_teams, unsquashed_roles
from podrace.runs import folder
from podrace.runs.checkpoints import Checkpoint, CheckpointManager
from podrace.runs.files import write_atomically
from podrace.runs.folder import Run
from podrace.runs.stored import check_fit, network_layer, open_checkpoint, stored_layers
from podrace.training.display import Display
from podrace.training.follower import follow_if_launched
from podrace.training.hooks import RunHook
from podrace.training.progress import Callback
from podrace.training.resuming import already_met, how_to_go_on, refuse_changes
from podrace.training.rules import check_statistics
from podrace.workers.containment import contained

PathLike = str | os.PathLike[str]
Callbacks = Callback | Sequence[Callback] | None


def start_run(
    layers: Sequence[Layer],
    run_dir: PathLike | None,
    init_from: PathLike | None,
    callback: Callbacks,
    display: Display,
    hook: RunHook | None = None,
) -> Run:
    """A `companion` answers for whatever is in the folder already."""
    follow_if_launched(lambda: resolve(layers).config.layout)
    with _Launch(callback, display, hook) as launch:
        checkpoint, file = None, None
        if init_from is not None:
            checkpoint, file = open_checkpoint(init_from, "latest")
            layers = [network_layer(checkpoint, file, layers), *layers]
        resolved = resolve(layers)
        path = None if run_dir is None else Path(run_dir).expanduser()
        if path is not None and hook is None:
            folder.refuse_if_used(path)
        plan = launch.plan(resolved, checkpoint, resuming=False)
        path = folder.create(path, plan.config.title)
        with folder.claimed(path):
            if hook is None:
                folder.refuse_if_used(path)
            recipe = f", with {resolved.recipe}" if resolved.recipe else ""
            display.note(f"Training on {plan.config.env.label} in {path}{recipe}.")
            if file is not None:
                display.note(f"Starting from the weights in {file}.")
                for role in unsquashed_roles(plan.config, plan.probe.roles):
                    display.note(
                        f"Warning: {role!r} goes on without network.squash, as they lack it."
                    )
            return launch.run(plan, path, checkpoint, init_from=file and file.resolve())


def resume_run(
    path: PathLike,
    changes: Sequence[Layer],
    callback: Callbacks,
    display: Display,
    hook: RunHook | None = None,
    *,
    whole: bool = False,
) -> Run:
    """If the `changes` are `whole`, they take the place of the stored settings."""

    def asked() -> ResolvedConfig:
        return resolve(changes if whole else stored_layers(Run(path), changes), use_recipe=False)

    follow_if_launched(lambda: asked().config.layout)
    run = Run(path)
    with _Launch(callback, display, hook) as launch, folder.claimed(run.path):
        resolved = asked()
        before = resolve(stored_layers(run, []), use_recipe=False).config
        refuse_changes(resolved, before)
        checkpoint, file = CheckpointManager(run.path).get("latest")
        if rule := already_met(resolved, checkpoint):
            display.note(f"{run.path} has already reached {rule}. To go on, {how_to_go_on(rule)}.")
            if run.summary["status"] != "finished":
                ending = {"status": "finished", "stop_reason": rule}
                folder.write_json(run.path / folder.SUMMARY, run.summary | ending)
            dismiss_followers(resolved.config.layout)
            return run
        plan = launch.plan(resolved, checkpoint, resuming=True)
        CheckpointManager(run.path).set_aside_after(file)
        display.note(f"Resuming from {file}.")
        return launch.run(plan, run.path, checkpoint, init_from=None)


class _Launch(ExitStack):
    """The steps that a new run and a resumed one share."""

    def __init__(self, callback: Callbacks, display: Display, hook: RunHook | None) -> None:
        super().__init__()
        self._started = perf_counter()
        self._display, self._hook = display, hook
        self._callbacks = [callback] if callable(callback) else list(callback or ())
        if not all(map(callable, self._callbacks)):
            raise InputError("callback must be a function of one argument, or a list of them.")

    def __enter__(self) -> "_Launch":
        Timer("main")
        self._interrupts, self._reaper = self.enter_context(contained())
        return self

    def plan(
        self, resolved: ResolvedConfig, checkpoint: Checkpoint | None, *, resuming: bool
    ) -> Plan:
        config = resolved.config
        with span("start"):
            resumed = checkpoint if resuming else None
            machines = self.enter_context(reached(resolved))
            source = EnvSource.find(resolved, resumed.progress["lessons"] if resumed else None)
            self.callback(source.factory.close)
            plan = make_plan(resolved, source, resumed, self._interrupts, self._reaper, machines)
            from podrace.algorithms.setup import learner_class
            from podrace.nets.model import ModelSpec

            roles = sorted({**plan.probe.roles, **config.roles}, key=plan.fixed.__contains__)
            learners = {role: learner_class(config.algorithm_of(role)) for role in (*roles, "")}
            metrics = {
                role: getattr(it, "metric_names", list[str])() for role, it in learners.items()
            }
            check_statistics(resolved, metrics, roles_known=bool(plan.probe.teams))
            if checkpoint is not None:
                check_fit(replace(resolved, config=plan.config), checkpoint, plan.probe.roles)
            for role, spec in plan.probe.roles.items():
                # Building a user's network now finds its faults before there is a folder.
                if (network := config.network_of(role)).custom and role not in plan.fixed:
                    ModelSpec(role, spec, network, config.seed).acting.to_arrays()
        return plan

    def run(
        self, plan: Plan, path: Path, checkpoint: Checkpoint | None, *, init_from: Path | None
    ) -> Run:
        with span("start"):
            from podrace.training.loop import TrainingLoop
            from podrace.training.state import Origin

            self._display.note(f"Layout: {plan.layout} ({plan.reason}).")
            if (used := plan.devices.names()) != {"actors": ["cpu:0"], "learners": ["cpu:0"]}:
                jobs = (f"{job} on {', '.join(names)}" for job, names in used.items())
                self._display.note(f"Devices: {'; '.join(jobs)}.")
            if plan.probe.teams:
                self._display.note(describe_teams(plan.probe.teams, plan.config))
            for _, message in plan.warnings:
                self._display.note(f"Warning: {message}")
            if self._hook is not None:
                self._hook.open(path, plan.config, None if init_from else checkpoint)
            write_atomically(path / folder.CONFIG, to_yaml(plan.config).encode())
            origin = Origin(self._started, checkpoint, init_from)
            parts = self._callbacks, self._display, self._interrupts, self._reaper
            session = TrainingLoop(plan, origin, path, *parts, self._hook)
        session.run()
        return Run(path)
