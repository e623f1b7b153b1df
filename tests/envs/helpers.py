"""Opens envs as a run does, and plays them without training."""

import dataclasses
from contextlib import closing
from itertools import islice

from podrace.config.layers import python_layer, target_layer
from podrace.config.resolve import resolve
from podrace.core.heartbeat import Heartbeat
from podrace.core.seeding import RandomStreams
from podrace.envs.random_play import play_randomly
from podrace.envs.source import EnvSource


def resolve_config(target, **settings):
    return resolve([target_layer(target), python_layer("test", settings)])


def open_env(target, num_envs=1, instances=None, **settings):
    """Return the target as an `Env`. Each instance that is made is appended to `instances`."""

    def keep(instance):
        if instances is not None:
            instances.append(instance)
        return instance

    source = EnvSource.find(resolve_config(target, **settings))
    return dataclasses.replace(source, outer_wrapper=keep).open(Heartbeat(), range(num_envs), 0)


def random_steps(env, count, seed=0):
    """Yield a reset, and then `count` steps of random actions."""
    for timed in islice(play_randomly(env, RandomStreams(seed)), count + 1):
        yield timed.step


def play(target, count=0, num_envs=1, seed=0, **settings):
    """Return a reset of the target, and `count` steps of random actions."""
    with closing(open_env(target, num_envs, **settings)) as env:
        return list(random_steps(env, count, seed))


def all_deciding(steps):
    return [deciding for step in steps for _, deciding in step.reports.values() if deciding]


def all_ended(steps):
    return [ended for step in steps for ended, _ in step.reports.values() if ended]
