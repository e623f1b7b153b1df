"""Loading and evaluating what a run has learned."""

import dataclasses
import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from podrace.config.layers import Layer
from podrace.config.resolve import resolve
from podrace.config.stored import stored_network
from podrace.core.errors import InputError
from podrace.core.seeding import RandomStreams
from podrace.core.steps import teams_of
from podrace.envs.source import EnvSource
from podrace.envs.video import Video
from podrace.evaluation.demo_recorder import DemoRecorder
from podrace.evaluation.evaluator import Evaluator
from podrace.evaluation.results import Evaluation, assess
from podrace.nets.devices import start_jax
from podrace.nets.model import ModelSpec
from podrace.nets.policy import Policy
from podrace.planning.players import find_opponents, fixed_players
from podrace.planning.role_checks import check_roles
from podrace.planning.sizing import evaluation_envs
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.role_settings import RoleSettings
from podrace.runs import recordings
from podrace.runs.checkpoints import CheckpointManager
from podrace.runs.folder import CONFIG, Run
from podrace.runs.stored import check_fit, network_layer, open_checkpoint, stored_layers
from podrace.workers.containment import contained
from podrace.workers.in_process import InProcess

PathLike = str | os.PathLike[str]


def load_policy(path: PathLike, *, checkpoint: str | int, role: str | None, network: Any) -> Policy:
    """Build the policy of one role from a checkpoint. The arguments are those of `podrace.load`."""
    saved, _ = open_checkpoint(path, checkpoint)
    role = saved.role(role)
    spec, state, settings = saved.roles[role]
    config = stored_network(settings, network)
    start_jax()
    return Policy(ModelSpec(role, spec, config, 0), state.weights)


def evaluate_run(
    path: PathLike,
    changes: Sequence[Layer],
    which: str | int,
    render: bool,
    video: PathLike | None,
    record: PathLike | None = None,
) -> Evaluation:
    if render and video is not None:
        raise InputError("An env draws to a window or to a video, not both. Choose one.")
    with contained() as (_, reaper), ExitStack() as stack:
        checkpoint, file = open_checkpoint(path, which)
        folder = file.resolve().parent.parent
        if (folder / CONFIG).is_file():
            layers = stored_layers(Run(folder), changes)
        elif any("env" in layer.data for layer in changes):
            layers = [network_layer(checkpoint, file, changes), *changes]
        else:
            raise InputError(f"{file} is not in a run folder, so name its env: --set env=TARGET.")
        if record is not None:
            recordings.refuse_to_replace(record := Path(record).expanduser())
        resolved = resolve(layers, use_recipe=False)
        config = resolved.config
        source = EnvSource.find(resolved, checkpoint.progress.get("lessons"))
        count, crowded = evaluation_envs(config, source.factory), source.factory.crowded
        if render or video is not None:
            source = dataclasses.replace(source, render_mode="human" if render else "rgb_array")
            count = 1
        recording = None if video is None else stack.enter_context(Video(Path(video).expanduser()))

        host = stack.enter_context(closing(InProcess(config.layout, reaper)))
        stack.enter_context(host.running())
        seed = RandomStreams(config.seed).seeds("evaluation global", range(1))[0]
        env = stack.enter_context(closing(source.open(host.new_heartbeat(), range(count), seed)))
        env.reset([seed] * env.num_envs)  # An env's roles are known only after a reset.
        specs, teams = env.roles, teams_of(env)
        check_fit(resolved, checkpoint, specs)
        if teams:
            check_roles(resolved, specs, teams, crowded)
        is_snapshot = not checkpoint.progress and CheckpointManager(folder).entries()
        has_copies = CheckpointManager(folder).get("latest")[0] if is_snapshot else checkpoint
        fixed = fixed_players(resolved, specs, has_copies)
        weights = {
            r: saved.state.weights for r, saved in checkpoint.roles.items() if r not in fixed
        }
        opponents = find_opponents(resolved, specs, teams, weights)
        if not opponents and (absent := sorted(specs.keys() - weights.keys() - fixed.keys())):
            raise InputError(
                f"{file} has no weights for {absent[0]!r}. Name an opponent: --against."
            )

        def watch() -> None:
            if recording is not None:
                recording.add(env)

        start_jax()
        role_settings = RoleSettings(config, specs, teams)
        role_settings.watches_teams = False  # Only a critic reads teammates.
        policies = PolicyCache(role_settings, config.seed)
        watching = watch if render or recording else None
        demo_recorder = None if record is None else DemoRecorder()
        evaluator = Evaluator(
            env, policies, config.eval, config.seed, None, watching, demo_recorder
        )
        result = assess(evaluator, weights, teams, fixed, opponents, crowded)
        shown = demo_recorder.demonstrations(env.roles) if demo_recorder else {}
    if result is None:
        role = next(iter(weights))
        raise InputError(f"The role {role!r} never appeared in {config.eval.episodes} episodes.")
    if record is not None:
        if not shown:
            raise InputError("No agent finished a step, so there is nothing to record.")
        recordings.write(Path(record), shown)
    return dataclasses.replace(result, checkpoint=file)
