"""Learners that plant, in the trainer's process, delays that two CPU cores cannot produce."""

import threading
import time
from collections import defaultdict
from typing import Any

from podrace.algorithms.ppo import PPO
from podrace.algorithms.setup import LearnerSetup
from podrace.rollout.role_runner import RoleRunner
from podrace.workers.channel import Channel

UPDATE_S, MESSAGE_S = 0.1, 0.002


class HoldsItsDevice(PPO):
    """An update keeps its device for UPDATE_S more, and inference waits for device 0."""

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        locks: dict[int, threading.Lock] = defaultdict(threading.Lock)
        self._held, actors, act = locks[setup.devices[0].id], locks[0], RoleRunner.act

        def act_in_turn(cast: RoleRunner) -> Any:
            with actors:
                return act(cast)

        RoleRunner.act = act_in_turn

    def learn(self, *args: Any) -> Any:
        with self._held:
            time.sleep(UPDATE_S)
            return super().learn(*args)


class SlowLink(PPO):
    """Each message to a worker takes MESSAGE_S longer."""

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        send = Channel.send

        def send_slowly(channel: Channel, message: Any) -> None:
            time.sleep(MESSAGE_S)
            send(channel, message)

        Channel.send = send_slowly
