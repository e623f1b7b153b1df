"""Uses a stored run's weights in this process: loads them, scores them, or lets them play."""

import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from podrace.config.layers import Layer, merge
from podrace.config.resolve import ResolvedConfig, resolve
from podrace.config.schema import Config
from podrace.config.stored import stored_network
from podrace.core.errors import InputError
from podrace.core.learner import PolicyVersion
from podrace.core.matchups import FIXED, LIVE, Matchups, PlayersByRole
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Env, teams_of
from podrace.core.working_folder import absolute_path, working_folder_restored
from podrace.envs.source import EnvSource
from podrace.envs.video import VideoRecorder
from podrace.evaluation.demo_recorder import DemoRecorder
from podrace.evaluation.evaluator import STEPS_PER_CHECK, Evaluator, StepRecorder
from podrace.evaluation.results import Evaluation
from podrace.evaluation.trace_file import check_trace_file, save_response, write_trace
from podrace.evaluation.trace_recorder import TraceRecorder
from podrace.nets import backends
from podrace.nets.devices import acting_device, start_jax
from podrace.nets.model import ModelSpec
from podrace.nets.policy import Policy, keeping_own_state
from podrace.planning.evaluation_env import with_evaluation_env
from podrace.planning.kernels import usable_library
from podrace.planning.players import find_fixed_players, find_opponents
from podrace.planning.role_checks import check_roles
from podrace.planning.sizing import envs_and_groups, evaluation_envs
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.role_settings import RoleSettings
from podrace.runs import recordings
from podrace.runs.checkpoints import Checkpoint, CheckpointManager
from podrace.runs.folder import CONFIG, Run
from podrace.runs.learner_history import has_changed_learner, with_learner_of
from podrace.runs.loading import check_fit, network_layer, open_checkpoint, stored_layers
from podrace.runs.user_code import UserCode
from podrace.workers.containment import contain_side_effects
from podrace.workers.in_process import InProcessSupervisor
from podrace.workers.reaper import Reaper

PathLike = str | os.PathLike[str]

_LINE_EVERY_S = 2.0


def load_policy(path: PathLike, *, checkpoint: str | int, role: str | None, network: Any) -> Policy:
    """Build the policy of one role from a checkpoint. The arguments are those of `podrace.load`."""
    loaded, _ = open_checkpoint(path, checkpoint)
    role = loaded.role(role)
    saved = loaded.roles[role]
    network_config = stored_network(saved.network, network)
    start_jax()
    with working_folder_restored():
        policy = Policy(ModelSpec(role, saved.spec, network_config, 0), saved.state.weights)
    return keeping_own_state(policy) if has_changed_learner(loaded) else policy


def evaluate_run(
    path: PathLike,
    changes: Sequence[Layer],
    which: str | int,
    render: bool,
    video: PathLike | None,
    record: PathLike | None = None,
    trace: PathLike | None = None,
) -> Evaluation:
    """Evaluate the checkpoint that `which` names. The other arguments are `podrace.evaluate`'s."""
    if render and video is not None:
        raise InputError("An env draws to a window or to a video, not both. Choose one.")
    record_file = None if record is None else absolute_path(record)
    video_file = None if video is None else absolute_path(video)
    trace_file = None if trace is None else absolute_path(trace)
    demo_recorder = None if record is None else DemoRecorder()
    with contain_side_effects() as (_, reaper), ExitStack() as stack:
        checkpoint, file = open_checkpoint(path, which)
        layers = _settings_for(checkpoint, file, changes)
        if record_file is not None:
            recordings.refuse_to_replace(record_file)
        if trace_file is not None:
            check_trace_file(trace_file)
        code = stack.enter_context(UserCode(_run_of(file), layers, changes))
        resolved = resolve(layers, use_recipe=False)
        if "env" not in merge(changes):
            resolved = with_evaluation_env(resolved)
        config = resolved.config
        source = EnvSource.find(resolved, checkpoint.progress.get("lessons"))
        source = source.with_offsets_of(checkpoint.specs)
        code.check()
        source = replace(
            source, device=acting_device(config.layout.devices, source.factory.compiled)
        )
        num_envs = evaluation_envs(config, source.factory)
        if render or video is not None:
            source = replace(source, render_mode="human" if render else "rgb_array")
            num_envs = 1
        source.factory.check_room_for(num_envs, "eval.envs")
        for _, message in source.factory.warnings:
            warnings.warn(message, stacklevel=3)
        video_recorder = (
            None if video_file is None else stack.enter_context(VideoRecorder(video_file))
        )
        variables = source.factory.record_variables() if trace_file else None
        trace_recorder = TraceRecorder() if trace_file and not variables else None
        seed = RandomStreams(config.seed).seeds("evaluation global", range(1))[0]
        env = stack.enter_context(_opened(source, config, reaper, num_envs, seed))
        env.reset([seed] * env.num_envs)  # An env's roles are known only after a reset.

        def on_frame() -> None:
            if video_recorder is not None:  # An env with a window draws to it by itself.
                video_recorder.add(env)

        result = _evaluate_on(
            env,
            resolved,
            checkpoint,
            file,
            device=source.device,
            per_agent=source.factory.many_matches,
            on_frame=on_frame if render or video_recorder else None,
            recorders=[recorder for recorder in (demo_recorder, trace_recorder) if recorder],
        )
        traces = trace_recorder.traces(env.roles) if trace_recorder else []
        if variables:  # The last batch of envs may have played more episodes than were wanted.
            traces = variables.traces()[: result.episodes]
        demonstrations = demo_recorder.demonstrations(env.roles) if demo_recorder else {}
    if record_file is not None:
        if not demonstrations:
            raise InputError("No agent finished a step, so there is nothing to record.")
        recordings.write(record_file, demonstrations)
    if trace_file is not None:
        write_trace(trace_file, traces)
        if run_folder := _run_of(file):
            save_response(run_folder, traces[0], checkpoint.env_steps)
    return replace(result, checkpoint=file)


def play_until_stopped(
    run: Path, layers: Sequence[Layer], greedy: bool, note: Callable[[str], None]
) -> NoReturn:
    """Let a run's agents play until an interrupt or an error, and show their mean returns.

    The env must not have teams.
    """
    with contain_side_effects() as (interrupts, reaper), ExitStack() as stack:
        checkpoint, file = open_checkpoint(run, "latest")
        resolved = resolve(layers)
        config = resolved.config
        source = EnvSource.find(resolved, checkpoint.progress.get("lessons"))
        num_envs, _ = envs_and_groups(config, source.factory)
        source = replace(
            source, device=acting_device(config.layout.devices, source.factory.compiled)
        )
        env = stack.enter_context(_opened(source, config, reaper, num_envs, config.seed))
        evaluator = Evaluator(
            env=env,
            policies=PolicyCache(RoleSettings(config, {}, {}), config.seed),
            settings=config.eval.model_copy(update={"stochastic": not greedy}),
            seed=config.seed,
            device=source.device,
        )
        runner = evaluator.reset()
        check_fit(resolved, checkpoint, env.roles)
        fixed = find_fixed_players(resolved, env.roles, checkpoint)
        weights = {role: saved.state.weights for role, saved in checkpoint.roles.items()}
        version = PolicyVersion(0, weights, Matchups.single([LIVE], {FIXED: fixed}))
        note(f"Playing {file}. Ctrl-C stops.")
        returns: dict[str, list[float]] = {}
        next_line_at = 0.0
        while True:
            if absent := env.roles.keys() - weights.keys() - fixed.keys():
                raise InputError(f"{file} has no weights for {min(absent)!r}.")
            for role, episodes in runner.collect(version, STEPS_PER_CHECK).episodes.items():
                returns.setdefault(role, []).extend(episodes.total_reward.tolist())
            with interrupts.held():
                pass  # This raises a signal that a finaliser swallowed.
            if returns and time.monotonic() >= next_line_at:
                for role, latest in returns.items():
                    note(f"{role}: mean return {np.mean(latest):,.5g} in {len(latest):,} episodes.")
                returns = {}
                next_line_at = time.monotonic() + _LINE_EVERY_S


@contextmanager
def _opened(
    source: EnvSource, config: Config, reaper: Reaper, num_envs: int, seed: int
) -> Iterator[Env]:
    """Make envs in this process, with a watchdog for hangs."""
    with (
        closing(InProcessSupervisor(config.layout, reaper)) as supervisor,
        supervisor.running(),
        closing(source.open(supervisor.new_heartbeat(), range(num_envs), seed)) as env,
    ):
        yield env


def _run_folder_of(file: Path) -> Path:
    return file.resolve().parent.parent


def _run_of(file: Path) -> Path | None:
    """Return the folder of the run that a checkpoint belongs to, unless it stands alone."""
    run_folder = _run_folder_of(file)
    return run_folder if (run_folder / CONFIG).is_file() else None


def _settings_for(checkpoint: Checkpoint, file: Path, changes: Sequence[Layer]) -> Sequence[Layer]:
    """Return the run's settings with the changes. A lone checkpoint gives only its network."""
    if run_folder := _run_of(file):
        stored, *changes = stored_layers(Run(run_folder), changes)
        return [*with_learner_of(checkpoint, [stored]), *changes]
    if any("env" in layer.data for layer in changes):
        return [network_layer(checkpoint, file, changes), *changes]
    raise InputError(f"{file} is not in a run folder, so name its env: --set env=TARGET.")


def _fixed_players_for(
    resolved: ResolvedConfig, specs: Mapping[str, RoleSpec], checkpoint: Checkpoint, file: Path
) -> PlayersByRole:
    """A league's snapshot has no copies of the fixed players, but its run's checkpoints do."""
    is_snapshot = not checkpoint.progress
    checkpoints = CheckpointManager(_run_folder_of(file))
    if is_snapshot and checkpoints.entries():
        checkpoint, _ = checkpoints.get("latest")
    return find_fixed_players(resolved, specs, checkpoint)


def _evaluate_on(
    env: Env,
    resolved: ResolvedConfig,
    checkpoint: Checkpoint,
    file: Path,
    *,
    device: Any,
    per_agent: bool,
    on_frame: Callable[[], None] | None,
    recorders: Sequence[StepRecorder],
) -> Evaluation:
    """Check that the checkpoint's weights can play in `env`, and evaluate them."""
    config, specs, teams = resolved.config, env.roles, teams_of(env)
    check_fit(resolved, checkpoint, specs)
    if teams:
        check_roles(resolved, specs, teams, roles_may_appear=per_agent)
    fixed = _fixed_players_for(resolved, specs, checkpoint, file)
    weights = {
        role: saved.state.weights for role, saved in checkpoint.roles.items() if role not in fixed
    }
    opponents = find_opponents(resolved, specs, teams, weights)
    if not opponents and (absent := specs.keys() - weights.keys() - fixed.keys()):
        raise InputError(f"{file} has no weights for {min(absent)!r}. Name an opponent: --against.")

    role_settings = RoleSettings(
        config, specs, teams, kernels=usable_library(config) if backends.is_cpu(device) else None
    )
    role_settings.watches_teams = False  # Only a critic reads teammates.
    evaluator = Evaluator(
        env=env,
        policies=PolicyCache(role_settings, config.seed),
        settings=config.eval,
        seed=config.seed,
        device=device,
        on_frame=on_frame,
        recorders=recorders,
    )
    result = evaluator.evaluate(
        weights, teams=teams, fixed_players=fixed, opponents=opponents, per_agent=per_agent
    )
    if result is None:
        role = next(iter(weights))
        raise InputError(f"The role {role!r} never appeared in {config.eval.episodes} episodes.")
    return result
