"""Learners that add delays to the trainer's process which two CPU cores cannot produce."""

import threading
import time
from collections import defaultdict
from typing import Any

from podrace.algorithms.base import LearnerSetup
from podrace.algorithms.ppo import PPO
from podrace.rollout.role_runner import RoleRunner
from podrace.workers.channel import Channel

UPDATE_S = 0.1
MESSAGE_S = 0.002


class DeviceHoldingPPO(PPO):
    """PPO whose update holds its device for UPDATE_S longer. Inference waits for device 0."""

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        locks: dict[int, threading.Lock] = defaultdict(threading.Lock)
        self._learner_lock = locks[setup.devices[0].id]
        inference_lock = locks[0]
        act = RoleRunner.act

        def act_in_turn(runner: RoleRunner) -> Any:
            with inference_lock:
                return act(runner)

        RoleRunner.act = act_in_turn

    def learn(self, *args: Any) -> Any:
        with self._learner_lock:
            time.sleep(UPDATE_S)
            return super().learn(*args)


class SlowTransferPPO(PPO):
    """PPO in whose run each message to a worker takes MESSAGE_S longer."""

    def __init__(self, setup: LearnerSetup) -> None:
        super().__init__(setup)
        send = Channel.send

        def send_slowly(channel: Channel, message: Any) -> None:
            time.sleep(MESSAGE_S)
            send(channel, message)

        Channel.send = send_slowly
