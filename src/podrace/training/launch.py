"""Starts a new run or resumes one: checks the settings, claims the folder, and runs the loop."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from podrace.config.algorithms import traits_of
from podrace.config.auto import LEARNER_SECTIONS, with_written_names
from podrace.config.layers import Layer, merge
from podrace.config.resolve import ResolvedConfig, resolve, with_auto_by_default
from podrace.config.sb3_names import refuse_sb3_callback
from podrace.config.schema import Config
from podrace.config.yaml_writer import to_data, to_yaml
from podrace.core.errors import InputError
from podrace.core.spans import Timer, span
from podrace.core.working_folder import absolute_path
from podrace.distributed.leader import dismiss_followers
from podrace.distributed.machines import connect_machines
from podrace.envs.source import EnvSource
from podrace.planning.description import describe_plan
from podrace.planning.learner_changes import Change
from podrace.planning.network_checks import unsquashed_roles
from podrace.planning.plan import Plan, make_plan
from podrace.planning.probe import ProbeResult
from podrace.runs import folder
from podrace.runs.checkpoints import Checkpoint, CheckpointManager
from podrace.runs.files import write_atomically
from podrace.runs.folder import Run
from podrace.runs.learner_history import (
    after_change,
    chosen_settings,
    has_changed_learner,
    with_algorithm_for_weights,
    with_learner_of,
)
from podrace.runs.loading import (
    check_fit,
    first_weights,
    network_layer,
    open_checkpoint,
    stored_layers,
)
from podrace.runs.user_code import UserCode
from podrace.training import follower
from podrace.training.display import Display
from podrace.training.hooks import RunHook
from podrace.training.progress import Callback
from podrace.training.rules import EVERY_ROLE, check_statistics, rule_already_met
from podrace.workers.containment import contain_side_effects

if TYPE_CHECKING:
    from podrace.training.round_runner import RoundRunner, RunnerContext

PathLike = str | os.PathLike[str]
Callbacks = Callback | Sequence[Callback] | None


def start_run(
    layers: Sequence[Layer],
    run_dir: PathLike | None,
    init_from: PathLike | None,
    callback: Callbacks,
    display: Display,
    hook: RunHook | None = None,
    *,
    auto_by_default: bool = False,
) -> Run:
    """Train a new run. Its folder must be unused, unless a `hook` deals with what is there."""
    path = None if run_dir is None else absolute_path(run_dir)
    init_from = None if init_from is None else absolute_path(init_from)
    default_parent = absolute_path("runs")
    copied_run = _run_with_config(layers[0])
    follower.follow_if_launched(lambda: resolve(layers).config.layout)
    with _launching(callback, display, hook) as launch:
        code = launch.enter(UserCode(copied_run, layers, layers[1:]))
        checkpoint, file = None, None
        if auto_by_default:
            layers = with_auto_by_default(layers)
        if init_from is not None:
            checkpoint, file = open_checkpoint(init_from, "latest")
            layers = [network_layer(checkpoint, file, layers), *layers]
            layers = with_algorithm_for_weights(checkpoint, file, layers)
        resolved = resolve(layers)
        if path is not None and hook is None:
            folder.refuse_if_used(path)
        plan = launch.plan(resolved, code, checkpoint, resuming=False)
        path = folder.create(path, plan.config.title, default_parent)
        with folder.claimed(path):
            if hook is None:
                folder.refuse_if_used(path)  # Another run may have used it while we planned.
            recipe = f", with {resolved.recipe}" if resolved.recipe else ""
            display.note(f"Training on {plan.config.env.label} in {path}{recipe}.")
            if file is not None:
                display.note(f"Starting from the weights in {file}.")
                for role in unsquashed_roles(plan.config, plan.probe.roles):
                    display.note(
                        f"Warning: {role!r} goes on without network.squash, as they lack it."
                    )
            return launch.train(plan, code, path, checkpoint, init_from=file and file.resolve())


def resume_run(
    path: PathLike,
    changes: Sequence[Layer],
    callback: Callbacks,
    display: Display,
    hook: RunHook | None = None,
    *,
    whole: bool = False,
) -> Run:
    """Continue a run from its latest checkpoint. If it was killed before its first, start it again.

    The `changes` apply on top of the stored settings. If `whole`, they replace them.
    """

    def read_layers() -> Sequence[Layer]:
        return changes if whole else stored_layers(Run(path), changes)

    path = absolute_path(path)
    follower.follow_if_launched(lambda: resolve(read_layers(), use_recipe=False).config.layout)
    run = Run(path)
    with _launching(callback, display, hook) as launch, folder.claimed(run.path):
        layers = read_layers()
        code = launch.enter(UserCode(run.path, layers, changes))
        checkpoints = CheckpointManager(run.path)
        checkpoint, file = checkpoints.get("latest") if checkpoints.entries() else (None, None)
        checkpoint = checkpoint and after_change(checkpoint)
        own_layers = len(layers) if whole else 1
        layers = [*with_learner_of(checkpoint, layers[:own_layers]), *layers[own_layers:]]
        as_stored = with_learner_of(checkpoint, stored_layers(run, []))
        if whole and chosen_settings(checkpoint):
            layers = [*layers, as_stored[0].with_only({"auto"})]
        resolved = resolve(_keeping_window_meaning(layers, changes), use_recipe=False)
        if not whole:
            resolved = _holding_changes(resolved, changes)
        stored = resolve(as_stored, use_recipe=False).config
        if not resolved.awaits_choice:
            _refuse_changed_roles(resolved, stored)
            _refuse_changed_signals(resolved, stored)
        if checkpoint is None or file is None:
            return _start_again(launch, resolved, code, run, display)
        if rule := rule_already_met(resolved.config, checkpoint):
            _finish_without_training(run, rule, display)
            dismiss_followers(resolved.config.layout)
            return run
        plan = launch.plan(resolved, code, checkpoint, resuming=True)
        checkpoints.set_aside_after(file)
        display.note(f"Resuming from {file}.")
        return launch.train(plan, code, run.path, checkpoint, init_from=None)


def _start_again(
    launch: _Launch, resolved: ResolvedConfig, code: UserCode, run: Run, display: Display
) -> Run:
    init_from = first_weights(run)
    checkpoint, file = open_checkpoint(init_from, "latest") if init_from else (None, None)
    plan = launch.plan(resolved, code, checkpoint, resuming=False)
    display.note(f"{run.path} was stopped before its first checkpoint, so it starts again.")
    return launch.train(plan, code, run.path, checkpoint, init_from=file)


def _keeping_window_meaning(layers: Sequence[Layer], changes: Sequence[Layer]) -> Sequence[Layer]:
    """A `stop.window` that is given on a resume makes the target one for training episodes."""
    sets_window = any(layer.depth_of(("stop", "window")) == 2 for layer in changes)
    if sets_window and merge(layers).get("auto"):
        return [*layers, Layer("stop.window", {"auto": {"evaluate": False}})]
    return layers


def _holding_changes(resolved: ResolvedConfig, changes: Sequence[Layer]) -> ResolvedConfig:
    """What the user sets on a resume outlasts any later change of learner."""
    if (auto := resolved.config.auto) is None:
        return resolved
    held = with_written_names(auto.held, merge(changes))
    layer = Layer("the resume", {"auto": {"held": list(held)}})
    return resolve([*resolved.layers, layer], use_recipe=False)


def _run_with_config(layer: Layer) -> Path | None:
    """Return the run whose config.yaml the layer is, if it is one."""
    file = absolute_path(layer.source) if layer.source.endswith(folder.CONFIG) else None
    return file.parent if file and file.with_name(folder.SUMMARY).is_file() else None


def make_runner(context: RunnerContext) -> RoundRunner:
    """Return the round runner that suits the plan."""
    if context.plan.facts.on_device:
        from podrace.training.on_device import OnDeviceRunner

        return OnDeviceRunner(context)

    from podrace.training.actor_learner import ActorLearnerRunner

    follower.send_run_to_followers(context)
    return ActorLearnerRunner(context)


@contextmanager
def _launching(callback: Callbacks, display: Display, hook: RunHook | None) -> Iterator[_Launch]:
    with ExitStack() as stack:
        yield _Launch(stack, callback, display, hook)


class _Launch:
    """The steps that a new run and a resumed one share. What they open is closed by `stack`.

    JAX loads while `plan` probes the env. So modules that need it are imported only after that.
    """

    def __init__(
        self, stack: ExitStack, callback: Callbacks, display: Display, hook: RunHook | None
    ) -> None:
        self._started_at = perf_counter()
        self._stack = stack
        self._display = display
        self._hook = hook
        self._layers: Sequence[Layer] = ()
        is_many = isinstance(callback, Iterable) and not callable(callback)
        given: list[Any] = list(callback) if is_many else [callback]  # type: ignore[arg-type]
        self._callbacks = [function for function in given if function is not None]
        for function in self._callbacks:
            refuse_sb3_callback(function)
        if not all(map(callable, self._callbacks)):
            raise InputError("callback must be a function of one argument, or a list of them.")
        Timer("main")
        self._interrupts, self._reaper = stack.enter_context(contain_side_effects())

    def enter(self, code: UserCode) -> UserCode:
        return self._stack.enter_context(code)

    def plan(
        self,
        resolved: ResolvedConfig,
        code: UserCode,
        checkpoint: Checkpoint | None,
        *,
        resuming: bool,
        probed: ProbeResult | None = None,
    ) -> Plan:
        """Plan the run, and refuse it if it cannot work. Nothing is written yet."""
        with span("start"):
            resumed = checkpoint if resuming else None
            machines = self._stack.enter_context(
                connect_machines(resolved, follower_module=follower.__name__)
            )
            source = EnvSource.find(resolved, resumed.progress["lessons"] if resumed else None)
            self._stack.callback(source.factory.close)
            code.check()
            if checkpoint is not None:
                source = source.with_offsets_of(checkpoint.specs)
            plan = make_plan(
                resolved, source, resumed, self._interrupts, self._reaper, machines, probed
            )
            self._layers = resolved.layers
            _check_rules(replace(resolved, config=plan.config), plan)
            if checkpoint is not None and checkpoint.roles:
                check_fit(replace(resolved, config=plan.config), checkpoint, plan.probe.roles)
            _check_custom_networks(plan.config, plan)
        return plan

    def train(
        self,
        plan: Plan,
        code: UserCode,
        path: Path,
        checkpoint: Checkpoint | None,
        *,
        init_from: Path | None,
    ) -> Run:
        """Train with the plan's learner, and then with each that podrace changes to."""
        while change := self._train_learner(plan, code, path, checkpoint, init_from):
            self._display.note(change.message)
            self._started_at = perf_counter()
            checkpoint, init_from = after_change(CheckpointManager(path).get("latest")[0]), None
            data = to_data(plan.config)
            decided = Layer("the plan", {"auto": data["auto"], "stop": data["stop"]})
            layers = with_learner_of(checkpoint, [*self._layers, decided])
            resolved = resolve(layers, use_recipe=False)
            plan = self.plan(resolved, code, checkpoint, resuming=True, probed=plan.probed)
        return Run(path)

    def _train_learner(
        self,
        plan: Plan,
        code: UserCode,
        path: Path,
        checkpoint: Checkpoint | None,
        init_from: Path | None,
    ) -> Change | None:
        with span("start"):
            from podrace.training.loop import TrainingLoop
            from podrace.training.round_runner import StartingPoint
            from podrace.training.state import RunState

            for line in describe_plan(plan):
                self._display.note(line)
            if self._hook is not None:
                self._hook.open(path, plan.config, None if init_from else checkpoint)
            config = _config_to_store(plan, path, None if init_from else checkpoint)
            write_atomically(path / folder.CONFIG, to_yaml(config).encode())
            code.save(path)
            plan.source.factory.begin_run(path)
            state = RunState(
                plan=plan,
                start=StartingPoint(self._started_at, checkpoint, init_from),
                run=path,
                make_runner=make_runner,
                note=self._display.note,
                interrupts=self._interrupts,
                reaper=self._reaper,
            )
            loop = TrainingLoop(state, self._callbacks, self._display, self._hook, self._interrupts)
        return loop.run()


def _check_rules(resolved: ResolvedConfig, plan: Plan) -> None:
    from podrace.algorithms.registry import learner_metric_names

    config = resolved.config
    roles = sorted(
        {**plan.probe.roles, **config.roles}, key=lambda role: role in plan.fixed_players
    )
    metrics = {role: learner_metric_names(config.algorithm_of(role)) for role in (*roles, "")}
    check_statistics(resolved, metrics, roles_known=bool(plan.probe.teams))


def _check_custom_networks(config: Config, plan: Plan) -> None:
    """Build each of the user's networks once, to find its faults before there is a folder."""
    from podrace.nets.model import ModelSpec

    for role, spec in plan.probe.roles.items():
        network = config.network_of(role)
        if network.custom and role not in plan.fixed_players:
            ModelSpec(role, spec, network, config.seed).acting.to_arrays()


def _config_to_store(plan: Plan, path: Path, resumed: Checkpoint | None) -> Config:
    """config.yaml keeps a run's first learner, so that it repeats the run with its changes."""
    if not has_changed_learner(resumed):
        return plan.config
    first = resolve(stored_layers(Run(path), []), use_recipe=False).config
    return plan.config.model_copy(update={name: getattr(first, name) for name in LEARNER_SECTIONS})


def _refuse_changed_roles(resolved: ResolvedConfig, stored: Config) -> None:
    roles = [*resolved.config.roles, *stored.roles]
    before = _settings_that_a_resume_keeps(stored, roles)
    for setting, value in _settings_that_a_resume_keeps(resolved.config, roles).items():
        if value != before[setting]:
            kept = "algorithm" if setting.endswith(".name") else "teams, and who learns in them"
            raise resolved.error(setting, f"a run keeps its {kept}. Use --init-from.")


def _settings_that_a_resume_keeps(config: Config, roles: Iterable[str]) -> dict[str, object]:
    settings: dict[str, object] = {"algorithm.name": config.algorithm.name}
    for role in roles:
        settings[f"roles.{role}.algorithm.name"] = config.algorithm_of(role).name
        settings[f"roles.{role}.agents"] = config.role(role).agents
        settings[f"roles.{role}.fixed"] = config.role(role).fixed is None
    settings["teams"] = list(config.teams.items())
    return settings


def _refuse_changed_signals(resolved: ResolvedConfig, stored: Config) -> None:
    for role in ("", *resolved.config.roles, *stored.roles):
        now = traits_of(resolved.config.algorithm_of(role)).signals
        before = traits_of(stored.algorithm_of(role)).signals
        section = f"roles.{role}.algorithm" if role else "algorithm"
        for name in sorted(now.keys() | before.keys()):
            if name not in now or name not in before or now[name].shape != before[name].shape:
                raise resolved.error(
                    f"{section}.{name}",
                    "a run keeps its reward signals and their networks. Set a strength to 0, or "
                    "use --init-from.",
                )


def _finish_without_training(run: Run, rule: str, display: Display) -> None:
    """Say that a resumed run has already met `rule`, and mark it as finished."""
    if rule == EVERY_ROLE:
        advice = "change those rules, or raise max_steps or algorithm.max_transitions"
    else:
        flag = {"env_steps": "--steps", "mean_return": "--target-return"}.get(rule.split()[0])
        advice = f"raise {flag}" if flag else "change that stop rule"
    display.note(f"{run.path} has already reached {rule}. To go on, {advice}.")
    if run.summary["status"] != "finished":
        ending = {"status": "finished", "stop_reason": rule}
        folder.write_json(run.path / folder.SUMMARY, run.summary | ending)
