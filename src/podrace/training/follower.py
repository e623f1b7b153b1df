"""A learner host other than the leader. It runs rounds in step with the leader, and writes nothing.

This module is imported before JAX may start, so whatever needs JAX is imported in the functions.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from podrace.config.schema import LayoutConfig
from podrace.core.errors import InputError, PodraceError
from podrace.core.restarts import RestartBudget
from podrace.core.spans import Timer, current_timer
from podrace.distributed import launchers, process_group
from podrace.distributed.launchers import LaunchInfo
from podrace.distributed.machines import Machines
from podrace.distributed.process_group import RunEnded, SocketProcessGroup
from podrace.envs.source import EnvSource
from podrace.workers.containment import contain_side_effects

if TYPE_CHECKING:
    from podrace.distributed.multi_host_placement import MultiHostPlacement
    from podrace.planning.plan import Plan
    from podrace.rollout.job import RolloutJob
    from podrace.training.round_runner import RunnerContext, StartingPoint

_GRACE_S = 10.0


def follow_if_launched(find_layout: Callable[[], LayoutConfig]) -> None:
    """If a launcher started this process as a follower, be one, and exit when the run ends."""
    if launchers.is_explicit_follower():
        layout = LayoutConfig()
        launch_info = launchers.read_launch_info(None)
    elif launchers.is_launched() and (layout := find_layout()).learners > 1 and not layout.cluster:
        launch_info = launchers.read_launch_info(layout.learners)
    else:
        return
    if launch_info and launch_info.rank:
        _follow(launch_info, layout.start_timeout_s)


def send_run_to_followers(context: RunnerContext) -> None:
    """On the leader, send any followers what they need to start where it does."""
    plan, machines = context.plan, context.plan.machines
    if not (machines.peers and machines.code_bundle):
        return
    dumps = machines.code_bundle.labels.dumps
    # Each host has its own devices and connections, and only the leader evaluates.
    portable = plan._replace(source=None, devices=None, machines=Machines(), opponents=[])  # type: ignore[arg-type]
    packed_run = dumps((portable, context.job, context.start))
    machines.peers.tell((machines.code_bundle, plan.source.pack(dumps), packed_run))


def _receive_run(
    group: SocketProcessGroup, scratch: Path
) -> tuple[Plan, RolloutJob, StartingPoint]:
    """Take what `send_run_to_followers` sent. The user's code is unpacked into `scratch`."""
    from podrace.nets.devices import find_devices

    code_bundle, packed_source, packed_run = group.receive()
    loads = code_bundle.unpack(scratch).loads
    plan, job, start = loads(packed_run)
    group.silence_s = job.layout.step_timeout_s
    leader = plan.facts.devices
    plan = plan._replace(
        source=EnvSource.unpack(packed_source, loads),
        devices=find_devices(
            job.layout.devices,
            heavy_inference=not leader.actors_on_cpu,
            heavy_learning=not leader.learners_on_cpu,
        ),
        machines=Machines(peers=group),
    )
    return plan, job, start


def _follow(launch_info: LaunchInfo, wait_s: float) -> NoReturn:
    group = process_group.join(launch_info, wait_s)
    exit_status = 0
    try:
        with ExitStack() as stack:
            try:
                _run_rounds(group, stack)
            except BaseException as error:
                group.leave(error, wait_s=0.0)
                raise
    except (RunEnded, KeyboardInterrupt):
        pass
    except PodraceError as error:
        print(f"Error: {error}", file=sys.stderr)
        exit_status = 2 if isinstance(error, InputError) else 1
    except Exception:
        traceback.print_exc()
        exit_status = 1
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(exit_status)  # JAX would abort a process that outlived the leader.


def _run_rounds(group: SocketProcessGroup, stack: ExitStack) -> NoReturn:
    """Run rounds until the leader dismisses this host, which raises an exception."""
    from podrace.distributed import jax_runtime
    from podrace.distributed.multi_host_placement import MultiHostPlacement
    from podrace.envs.curriculum import Curriculum
    from podrace.league.matchmaker import OneTeam
    from podrace.training.actor_learner import ActorLearnerRunner
    from podrace.training.round_runner import RunnerContext

    Timer("main")
    interrupts, reaper = stack.enter_context(contain_side_effects())
    jax_runtime.refuse_if_started()
    jax_runtime.join_devices(group)
    _start_jax(group)
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="podrace-")))
    plan, job, start = _receive_run(group, scratch)
    stack.callback(plan.source.factory.close)
    context = RunnerContext(
        plan=plan,
        job=job,
        start=start,
        run=scratch,
        matchmaker=OneTeam(plan.fixed_players),  # Self-play cannot use several hosts.
        lessons=Curriculum(plan.config, plan.lead_role, start.progress.get("lessons")),
        restart_budget=RestartBudget(job.restart_limit),
        on_restarts=lambda restarts: None,  # The leader gets the same ones, and counts them.
        on_hang=lambda reason: group.leave(PodraceError(reason), wait_s=1.0),
        interrupts=interrupts,
        reaper=reaper,
    )
    runner = ActorLearnerRunner(context)
    stack.callback(runner.close, _GRACE_S)
    assert isinstance(runner.placement, MultiHostPlacement)
    _forward_signals(runner.placement)
    runner.restore()
    runner.open()
    while True:
        runner.run_round()
        current_timer().drain()


def _start_jax(group: SocketProcessGroup) -> None:
    """Start JAX in a thread, and meanwhile listen to the leader.

    JAX waits for the leader's devices, which never come if the leader refuses the run.
    """
    from podrace.nets.devices import start_jax

    starting = threading.Thread(target=start_jax, name="devices", daemon=True)
    starting.start()
    while starting.is_alive():
        starting.join(0.1)
        group.check()


def _forward_signals(placement: MultiHostPlacement) -> None:
    """Pass the first signal to the leader, which then ends the run. A second one ends this host."""

    def on_signal(number: int, frame: object) -> None:
        if placement.signal:
            raise KeyboardInterrupt
        placement.signal = number

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)


if __name__ == "__main__":
    follow_if_launched(LayoutConfig)
