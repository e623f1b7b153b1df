"""A learner host other than the leader: it acts and learns in step, and writes nothing."""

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
from typing import Any, NoReturn

from podrace.config.schema import LayoutConfig
from podrace.core.errors import InputError, PodraceError
from podrace.core.restarts import RestartBudget
from podrace.core.spans import Timer, current_timer
from podrace.distributed import launchers, process_group
from podrace.distributed.launchers import Post
from podrace.distributed.process_group import Dismissed, SocketProcessGroup
from podrace.envs.source import EnvSource

_GRACE_S = 10.0


def follow_if_launched(find_layout: Callable[[], LayoutConfig]) -> None:
    """A follower's process ends with the run, so in one this never returns."""
    if launchers.named_as_follower():
        layout, post = LayoutConfig(), launchers.find_post(None)
    elif launchers.is_launched() and (layout := find_layout()).learners > 1 and not layout.cluster:
        post = launchers.find_post(layout.learners)
    else:
        return
    if post and post.rank:
        _follow(post, layout.start_timeout_s)


def _follow(post: Post, wait_s: float) -> NoReturn:
    company, status = process_group.join(post, wait_s), 0
    try:
        with ExitStack() as stack:
            try:
                _work(company, stack)
            except BaseException as error:
                company.leave(error, wait_s=0.0)
                raise
    except (Dismissed, KeyboardInterrupt):
        pass
    except PodraceError as error:
        print(f"Error: {error}", file=sys.stderr)
        status = 2 if isinstance(error, InputError) else 1
    except Exception:
        traceback.print_exc()
        status = 1
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(status)  # JAX would abort a process that outlived the leader.


def _work(company: SocketProcessGroup, stack: ExitStack) -> None:
    from podrace.distributed import jax_runtime
    from podrace.distributed.machines import Machines
    from podrace.distributed.pooled_rounds import PooledRounds
    from podrace.nets import devices
    from podrace.rollout.placements import PlacementContext
    from podrace.training.learner_group import LearnerGroup
    from podrace.training.placement import Briefing, make_rollout_queue, place
    from podrace.workers.containment import contained

    Timer("main")
    _, reaper = stack.enter_context(contained())
    jax_runtime.refuse_if_started()
    jax_runtime.join_devices(company)
    _start_jax(company)
    code_bundle, source, packed = company.hear()
    spare = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="podrace-")))
    home = code_bundle.unpack(spare)
    briefing: Briefing = home.loads(packed)
    plan, job, clock, saved, checkpoint, resuming = briefing
    company.silence_s = job.layout.step_timeout_s
    heavy = not plan.facts.devices.actors_on_cpu
    plan = plan._replace(
        source=EnvSource.unpack(source, home.loads),
        devices=devices.find_devices(job.layout.devices, heavy_inference=heavy),
        machines=Machines(peers=company),
    )
    stack.callback(plan.source.factory.close)
    rollout_queue, budget = make_rollout_queue(plan, clock), RestartBudget(job.allowance)

    def last_words(reason: str) -> None:
        company.leave(PodraceError(reason), wait_s=1.0)

    where = plan.devices.actors, rollout_queue, reaper, last_words, budget
    placement = place(plan, PlacementContext(plan.layout, job, plan.source, *where))
    assert isinstance(placement, PooledRounds)
    stack.callback(placement.close, _GRACE_S)
    _pass_signals_on(placement)
    learner_group = LearnerGroup(plan, job, rollout_queue, clock, spare, saved)
    learner_group.start(checkpoint, resuming=resuming)
    placement.open()
    while True:
        learner_group.rounds.learn(placement.collect()[0].round)
        current_timer().drain()


def _start_jax(company: SocketProcessGroup) -> None:
    """JAX waits for the leader's devices, which never come if the leader refuses the run."""
    from podrace.nets.devices import start_jax

    starting = threading.Thread(target=start_jax, name="devices", daemon=True)
    starting.start()
    while starting.is_alive():
        starting.join(0.1)
        company.check()


def _pass_signals_on(placement: Any) -> None:
    """A launcher signals every host. The leader is to end the run, unless a second one comes."""

    def on_signal(number: int, frame: object) -> None:
        if placement.signal:
            raise KeyboardInterrupt
        placement.signal = number

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)


if __name__ == "__main__":
    follow_if_launched(LayoutConfig)
