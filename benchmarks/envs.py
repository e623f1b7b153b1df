"""CartPole with a chosen cost for each step."""

import time
from typing import Any

import gymnasium


class Costly(gymnasium.Wrapper):
    def __init__(self, busy_s: float = 0.0, sleep_s: float = 0.0) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self._busy_s, self._sleep_s = busy_s, sleep_s

    def step(self, action: Any) -> Any:
        if self._sleep_s:
            time.sleep(self._sleep_s)
        until = time.thread_time() + self._busy_s
        while time.thread_time() < until:
            sum(range(200))
        return self.env.step(action)
