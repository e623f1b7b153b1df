"""Tiny Gymnasium envs with known answers, and others with planted faults."""

import ctypes
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import threadpoolctl
from gymnasium import spaces


def box(*shape, low=-np.inf, high=np.inf):
    return spaces.Box(low, high, shape, np.float32)


def vec(*values):
    return np.array(values, np.float32)


class Corridor(gym.Env):
    """Pays 1 a step for `length` steps. The observation is constant unless `clock` is set."""

    observation_space, action_space = box(1), spaces.Discrete(2)

    def __init__(self, length=5, terminates=False, truncates=True, clock=False, pay=1.0):
        self.length, self.ends, self.clock, self.pay = length, (terminates, truncates), clock, pay

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return vec(0), {}

    def step(self, action):
        self.t += 1
        ends = self.ends if self.t == self.length else (False, False)
        return vec(self.t * self.clock), self.pay, *ends, {}


class TwoStarts(gym.Env):
    """B pays 1 and terminates. A pays 0, shows B and is truncated."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, {}

    def step(self, action):
        return 1, float(self.state), self.state == 1, self.state == 0, {}


class LastStepPays(Corridor):
    observation_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        done = self.t == self.length
        return int(self.t == self.length - 1), float(done and action == 1), done, False, {}


class Bandit(gym.Env):
    """One step an episode: `pay(observation, action)`. It insists on actions inside their space."""

    def __init__(self, observation_space, action_space, pay, mask=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.pay, self.mask = pay, mask

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.obs = self.observation_space.sample()
        return self.obs, {} if self.mask is None else {"action_mask": self.mask(self.obs)}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = float(self.pay(self.obs, action))
        return self.obs, reward, True, False, {"is_success": reward > 0.5}


class Masked(gym.Env):
    """Choices -2 to 2, of which two are legal, and the higher pays. An illegal one raises."""

    action_space = spaces.Discrete(5, start=-2)

    def __init__(self, source="info"):
        self.source = source
        self.observation_space = box(1)
        if source == "observation":
            self.observation_space = spaces.Dict(x=box(1), action_mask=spaces.MultiBinary(5))
        if source == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._show()

    def step(self, action):
        assert self.mask[action + 2], f"{action} is illegal"
        reward = float(action + 2 == np.flatnonzero(self.mask)[-1])
        self.t += 1
        obs, info = self._show()
        if self.t == 3:
            self.mask[:] = 0  # Nothing is legal once the episode is over.
        return obs, reward, self.t == 3, False, info

    def _show(self):
        self.mask = np.zeros(5, np.int8)
        self.mask[self.np_random.choice(5, 2, replace=False)] = 1
        obs = {"x": vec(0), "action_mask": self.mask} if self.source == "observation" else vec(0)
        return obs, {"action_mask": self.mask} if self.source == "info" else {}


class Counter(gym.Env):
    """Shows (id, episode, step). Episodes last 2 to 5 steps, and the odd ones are truncated."""

    observation_space = spaces.Dict(inner=spaces.Dict(count=box(3)))
    action_space = spaces.Discrete(3)

    def __init__(self, reuse=False):
        self.reuse = reuse
        self.obs, self.info = {"inner": {"count": vec(0, 0, 0)}}, {}

    def reset(self, *, seed=None, options=None):
        self.id, self.episode = (
            (seed % 1000, 0) if seed is not None else (self.id, self.episode + 1)
        )
        self.t = 0
        return self._show()

    def step(self, action):
        self.t += 1
        done, odd = self.t == 2 + (self.id + self.episode) % 4, self.episode % 2 == 1
        obs, info = self._show()
        return obs, 10.0 * self.t + action, done and not odd, done and odd, info

    def _show(self):
        if not self.reuse:
            self.obs, self.info = {"inner": {"count": vec(0, 0, 0)}}, {}
        self.obs["inner"]["count"][:] = self.id, self.episode, self.t
        self.info["score"] = self.t
        return self.obs, self.info


class Noise(gym.Env):
    """Each one-step episode pays a draw from the chosen generator."""

    observation_space, action_space = box(1), spaces.Discrete(2)

    def __init__(self, generator):
        self.generator = generator

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return vec(0), {}

    def step(self, action):
        generators = {"own": self.np_random, "numpy": np.random, "random": random}
        generator = generators.get(self.generator) or np.random.default_rng()
        return vec(0), generator.random(), True, False, {}


class Jitter:
    """Sleeps at random, and leaves a file named after each process in which it really stepped."""

    def __init__(self, folder):
        self.folder, self.rng = Path(folder), random.SystemRandom()
        self.steps = 0

    def __call__(self):
        self.steps += 1
        if self.steps == 1:
            facts = {
                "jax": "jax" in sys.modules,
                "platforms": os.environ.get("JAX_PLATFORMS"),
                "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
            }
            (self.folder / str(os.getpid())).write_text(json.dumps(facts))
        if self.rng.random() < 0.05:
            time.sleep(self.rng.random() * 0.003)


def jittery_cartpole(folder):
    jitter = Jitter(folder)
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda r: jitter() or r)


class Faulty(gym.Env):
    """Healthy, except that the env with the `victim` seed does `fault` in step `at`."""

    observation_space = spaces.Dict(x=box(2, low=-1, high=1), n=spaces.Discrete(3))
    action_space = box(1, low=-1, high=1)

    def __init__(self, fault=None, at=40, victim=None, phase="step", child=None):
        self.fault, self.at, self.victim, self.phase = fault, at, victim, phase
        self.steps, self.chosen = 0, victim is None
        if child is not None:
            sleeper = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(300)"])
            Path(child, str(sleeper.pid)).touch()
        self._strike("construction")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.chosen |= seed is not None and seed == self.victim
        self._strike("reset")
        return {"x": self.np_random.uniform(-1, 1, 2).astype(np.float32), "n": 0}, {}

    def step(self, action):
        assert np.isfinite(action).all()
        self.steps += 1
        obs, reward = {"x": vec(0, action[0]), "n": 1}, float(action[0])
        done = self.steps % 10 == 0
        if self.steps == self.at and self._strike("step"):
            match self.fault:
                case "nan observation":
                    obs["x"][1] = np.nan
                case "infinite reward":
                    reward = -np.inf
                case "huge reward":
                    reward = 1e300
                case "text reward":
                    reward = "high"
                case "out of bounds":
                    obs["x"][0] = 7
                case "float64":
                    obs["x"] = obs["x"].astype(np.float64)
                case "extra key":
                    obs["y"] = 1
                case "missing key":
                    del obs["n"]
                case "bad choice":
                    obs["n"] = 3
                case "scalar":
                    obs["x"] = vec(0.5)
                case "number flag":
                    done = 0
                case "old api":
                    return obs, reward, done, {}
        return obs, reward, done, False, {}

    def close(self):
        self._strike("close")

    def _strike(self, phase):
        if phase != self.phase or not self.chosen:
            return False
        match self.fault:
            case "raise":
                raise ZeroDivisionError("planted")
            case "segfault":
                ctypes.string_at(0)
            case "exit":
                os._exit(0)
            case "sys.exit":
                sys.exit(0)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "fork and exit":
                if os.fork() == 0:
                    time.sleep(300)
                os._exit(3)
            case "deadlock":
                libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(128)
                libc.pthread_mutex_lock(mutex)
                libc.pthread_mutex_lock(mutex)
            case "hang":
                time.sleep(300)
        return True


class Threads(Corridor):
    """Reports the widest thread pool of its process as `threads`."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.threads = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        return super().reset()

    def step(self, action):
        return *super().step(action)[:4], {"threads": self.threads}


class Sleepy(Corridor):
    def step(self, action):
        time.sleep(0.003)
        return super().step(action)


class Matching(gym.Env):
    """Pays for saying each of 8 random bits back, until it has made `breaks_at` steps."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, breaks_at=None, resets=True, length=8, pay=1.0, odd_seeds=()):
        self.breaks_at, self.resets, self.length, self.pay = breaks_at, resets, length, pay
        self.odd_seeds, self.steps, self.episodes = odd_seeds, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pay *= -1 if seed in self.odd_seeds else 1
        self.t, self.bit = 0, int(self.np_random.integers(2))
        return self.bit, {}

    def step(self, action):
        self.t, self.steps = self.t + 1, self.steps + 1
        broken = self.breaks_at is not None and self.steps > self.breaks_at
        right = self.np_random.random() < 0.3 if broken else action == self.bit
        reward = self.pay * (right if self.resets or not self.episodes else 1e-3 * right)
        self.bit, done = int(self.np_random.integers(2)), self.t == self.length
        self.episodes += done
        return self.bit, float(reward), done, False, {}


class NoisyBandit(gym.Env):
    """Pays its first observation, with the action's sign, and some noise."""

    observation_space, action_space = box(2), spaces.Discrete(2)

    def __init__(self, noise):
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = vec(*self.np_random.normal(size=2))
        return self.obs, {}

    def step(self, action):
        reward = self.obs[0] * (2 * action - 1) + self.noise * self.np_random.normal()
        return self.obs, float(reward), True, False, {}


class Dial(gym.Env):
    """Pays 1 a step, for as many steps as its parameter `length` was at the reset."""

    observation_space, action_space = box(4), spaces.Discrete(2)

    def set_parameters(self, values):
        self.length = values["length"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length
        return np.zeros(4, np.float32), {}

    def step(self, action):
        self.left -= 1
        return np.zeros(4, np.float32), 1.0, self.left == 0, False, {}
