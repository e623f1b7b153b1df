"""Loading and evaluating what a run has learned."""

import dataclasses
import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from podrace.api.assessment import Evaluation, assess
from podrace.api.casting import check_cast
from podrace.api.containment import contained
from podrace.api.players import find_opponents, fixed_players
from podrace.api.sizing import evaluation_envs
from podrace.api.stored import check_fit, network_layer, open_checkpoint, stored_layers
from podrace.config.layers import Layer, python_layer
from podrace.config.resolve import resolve
from podrace.config.stored import stored_network
from podrace.core.errors import InputError
from podrace.core.seeding import Streams
from podrace.core.steps import teams_of
from podrace.envs.hosts import InProcess
from podrace.envs.source import EnvSource
from podrace.envs.video import Video
from podrace.nets.model import Blueprint
from podrace.nets.policy import Policy
from podrace.runs import recordings
from podrace.runs.checkpoints import Shelf
from podrace.runs.folder import CONFIG, Run
from podrace.runtime.devices import start_jax
from podrace.runtime.evaluation import Court
from podrace.runtime.policies import Policies
from podrace.runtime.roster import Roster
from podrace.runtime.tape import Tape

PathLike = str | os.PathLike[str]


def load(
    path: PathLike,
    *,
    checkpoint: str | int = "latest",
    role: str | None = None,
    network: Any = None,
) -> Policy:
    """Return the policy in a run folder or a checkpoint file. The env is not needed.

    `checkpoint` is "latest", "best" or a step. `role` is needed where there are several. Loading
    imports no code that a file names, so a run's `network.custom` must either be imported already
    or be given as `network`: the class, or a reference such as "nets.py:MyNet".
    """
    saved, _ = open_checkpoint(path, checkpoint)
    role = saved.role(role)
    spec, state, settings = saved.roles[role]
    config = stored_network(settings, network)
    start_jax()
    return Policy(Blueprint(role, spec, config, 0), state.weights)


def evaluate(
    path: PathLike,
    *,
    episodes: int | None = None,
    checkpoint: str | int = "latest",
    stochastic: bool | None = None,
    against: Any = None,
    env: Any = None,
    render: bool = False,
    video: PathLike | None = None,
    record: PathLike | None = None,
    **settings: Any,
) -> Evaluation:
    """Play episodes with a run's policy, in this process. Defaults come from its `eval` settings.

    `env` replaces the stored env. `render` opens the env's window; `video` names an .mp4 or .gif
    to write. `against` is an opponent to play from each seat, or a list of them: "random", a
    function, or a run, checkpoint or snapshot. `settings` override the run's config, as in `train`.
    `record` names a file for what the policy saw and did, from which another run can learn.
    """
    given = {"episodes": episodes, "stochastic": stochastic, "against": against}
    shorthand = {"eval": {name: value for name, value in given.items() if value is not None}}
    shorthand |= {} if env is None else {"env": env}
    changes = [python_layer("evaluate()", settings), python_layer("evaluate()", shorthand)]
    return evaluate_run(path, changes, checkpoint, render, video, record)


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
        seed = Streams(config.seed).seeds("evaluation global", range(1))[0]
        env = stack.enter_context(closing(source.open(host.new_pulse(), range(count), seed)))
        env.reset([seed] * env.num_envs)  # An env's roles are known only after a reset.
        specs, teams = env.roles, teams_of(env)
        check_fit(resolved, checkpoint, specs)
        if teams:
            check_cast(resolved, specs, teams, crowded)
        is_snapshot = not checkpoint.progress and Shelf(folder).entries()
        has_copies = Shelf(folder).get("latest")[0] if is_snapshot else checkpoint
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
        roster = Roster(config, specs, teams)
        roster.watches_teams = False  # Only a critic reads teammates.
        policies = Policies(roster, config.seed)
        watching = watch if render or recording else None
        tape = None if record is None else Tape()
        court = Court(env, policies, config.eval, config.seed, None, watching, tape)
        result = assess(court, weights, teams, fixed, opponents, crowded)
        shown = tape.demonstrations(env.roles) if tape else {}
    if result is None:
        role = next(iter(weights))
        raise InputError(f"The role {role!r} never appeared in {config.eval.episodes} episodes.")
    if record is not None:
        if not shown:
            raise InputError("No agent finished a step, so there is nothing to record.")
        recordings.write(Path(record), shown)
    return dataclasses.replace(result, checkpoint=file)
