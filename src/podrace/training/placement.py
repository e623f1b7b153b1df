"""Puts a run's actors where its plan says: here, on a cluster, or on each learner host."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from podrace.core.learner import Clock
from podrace.core.seeding import RandomStreams
from podrace.distributed.machines import Machines, batch_size
from podrace.distributed.pooled_rounds import PooledRounds
from podrace.planning.plan import Plan
from podrace.rollout.job import RolloutJob, instances, split_evenly
from podrace.rollout.placements import PLACEMENTS, Placement, PlacementContext
from podrace.rollout.role_settings import RoleSettings
from podrace.rollout.rollout_queue import RolloutQueue
from podrace.runs.checkpoints import Checkpoint
from podrace.training.faults import allowance


class Briefing(NamedTuple):
    """All that a follower needs to start where the leader does."""

    plan: Plan
    job: RolloutJob
    clock: Clock
    saved: Mapping[str, Any]
    checkpoint: Checkpoint | None
    resuming: bool


def make_job(plan: Plan, streams: RandomStreams) -> RolloutJob:
    config, probe = plan.config, plan.probe
    units = instances(plan.envs, 1 if plan.source.sized else probe.width)
    groups = split_evenly(units, plan.groups)
    units = groups if plan.source.sized else units
    role_settings = RoleSettings(config, probe.roles, probe.teams, probe.group_sizes)
    return RolloutJob(
        groups, units, config.rollout, role_settings, config.layout, streams, allowance(plan)
    )


def make_rollout_queue(plan: Plan, clock: Clock) -> RolloutQueue:
    config = plan.config
    round_steps = plan.envs * config.rollout.length
    rounds_left = -(-(clock.total_env_steps - clock.env_steps) // round_steps)
    rounds = range(clock.version, clock.version + rounds_left)
    return RolloutQueue(config.rollout, round_steps // config.layout.learners, rounds)


def place(plan: Plan, site: PlacementContext) -> Placement:
    cluster, peers, code_bundle = plan.machines
    if cluster and code_bundle:
        from podrace.distributed.ray_cluster.placement import RayPlacement

        return RayPlacement(site, cluster, code_bundle)
    kind = PLACEMENTS[plan.layout.placement]
    if peers is None:
        return kind(site)
    hosts, groups = plan.config.layout.learners, site.job.groups
    each = len(groups) // hosts
    site = site._replace(job=site.job.only(groups[peers.rank * each :][:each]))
    share = batch_size(plan.config, plan.probe) // hosts
    return PooledRounds(site, kind(site), peers, next(iter(plan.probe.roles)), share)


def brief_followers(briefing: Briefing) -> None:
    plan = briefing.plan
    _, peers, code_bundle = plan.machines
    if peers and code_bundle:
        dumps, nothing = code_bundle.labels.dumps, dict.fromkeys(("source", "devices"))
        portable = plan._replace(**nothing, machines=Machines(), opponents=[])  # type: ignore[arg-type]
        peers.tell((code_bundle, plan.source.pack(dumps), dumps(briefing._replace(plan=portable))))
