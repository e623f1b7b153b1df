"""Puts a run's actors where its plan says: here, on a cluster, or on each learner host."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from podrace.api.faults import allowance
from podrace.api.machines import Machines, batch_size
from podrace.api.planning import Plan
from podrace.api.pooling import Pooled
from podrace.core.learner import Clock
from podrace.core.seeding import Streams
from podrace.runs.checkpoints import Checkpoint
from podrace.runtime.exchange import Exchange
from podrace.runtime.job import Job, instances, split_evenly
from podrace.runtime.placements import PLACEMENTS, Placement, Site
from podrace.runtime.roster import Roster


class Briefing(NamedTuple):
    """All that a follower needs to start where the leader does."""

    plan: Plan
    job: Job
    clock: Clock
    saved: Mapping[str, Any]
    checkpoint: Checkpoint | None
    resuming: bool


def make_job(plan: Plan, streams: Streams) -> Job:
    config, probe = plan.config, plan.probe
    units = instances(plan.envs, 1 if plan.source.sized else probe.width)
    groups = split_evenly(units, plan.groups)
    units = groups if plan.source.sized else units
    roster = Roster(config, probe.roles, probe.teams, probe.group_sizes)
    return Job(groups, units, config.rollout, roster, config.layout, streams, allowance(plan))


def make_exchange(plan: Plan, clock: Clock) -> Exchange:
    config = plan.config
    round_steps = plan.envs * config.rollout.length
    rounds_left = -(-(clock.total_env_steps - clock.env_steps) // round_steps)
    rounds = range(clock.version, clock.version + rounds_left)
    return Exchange(config.rollout, round_steps // config.layout.learners, rounds)


def place(plan: Plan, site: Site) -> Placement:
    cluster, peers, luggage = plan.machines
    if cluster and luggage:
        from podrace.runtime.cluster.placement import OnRay

        return OnRay(site, cluster, luggage)
    kind = PLACEMENTS[plan.layout.placement]
    if peers is None:
        return kind(site)
    hosts, groups = plan.config.layout.learners, site.job.groups
    each = len(groups) // hosts
    site = site._replace(job=site.job.only(groups[peers.rank * each :][:each]))
    share = batch_size(plan.config, plan.probe) // hosts
    return Pooled(site, kind(site), peers, next(iter(plan.probe.roles)), share)


def brief_followers(briefing: Briefing) -> None:
    plan = briefing.plan
    _, peers, luggage = plan.machines
    if peers and luggage:
        dumps, nothing = luggage.labels.dumps, dict.fromkeys(("source", "devices"))
        portable = plan._replace(**nothing, machines=Machines(), opponents=[])  # type: ignore[arg-type]
        peers.tell((luggage, plan.source.pack(dumps), dumps(briefing._replace(plan=portable))))
