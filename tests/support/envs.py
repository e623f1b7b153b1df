"""Tiny Gymnasium envs with known answers, and others with deliberate faults."""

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

    observation_space = box(1)
    action_space = spaces.Discrete(2)

    def __init__(self, length=5, terminates=False, truncates=True, clock=False, pay=1.0):
        self.length = length
        self.ends = terminates, truncates
        self.clock = clock
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return vec(0), {}

    def step(self, action):
        self.t += 1
        ends = self.ends if self.t == self.length else (False, False)
        return vec(self.t * self.clock), self.pay, *ends, {}


class TwoStarts(gym.Env):
    """Starts in state 0 or 1. State 1 pays 1 and terminates. State 0 pays 0 and is truncated."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, {}

    def step(self, action):
        return 1, float(self.state), self.state == 1, self.state == 0, {}


class LastStepPays(Corridor):
    """Pays 1 for action 1 in the last step, which the observation announces."""

    observation_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        done = self.t == self.length
        return int(self.t == self.length - 1), float(done and action == 1), done, False, {}


class Bandit(gym.Env):
    """One-step episodes that pay `pay(observation, action)`. An action outside its space raises."""

    def __init__(self, observation_space, action_space, pay, mask=None):
        self.observation_space = observation_space
        self.action_space = action_space
        self.pay = pay
        self.mask = mask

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
        return self._observe()

    def step(self, action):
        assert self.mask[action + 2], f"{action} is illegal"
        reward = float(action + 2 == np.flatnonzero(self.mask)[-1])
        self.t += 1
        obs, info = self._observe()
        if self.t == 3:
            self.mask[:] = 0  # Nothing is legal once the episode is over.
        return obs, reward, self.t == 3, False, info

    def _observe(self):
        self.mask = np.zeros(5, np.int8)
        self.mask[self.np_random.choice(5, 2, replace=False)] = 1
        obs = {"x": vec(0), "action_mask": self.mask} if self.source == "observation" else vec(0)
        return obs, {"action_mask": self.mask} if self.source == "info" else {}


class Counter(gym.Env):
    """Observes (id, episode, step). Episodes last 2 to 5 steps, and odd ones are truncated."""

    observation_space = spaces.Dict(inner=spaces.Dict(count=box(3)))
    action_space = spaces.Discrete(3)

    def __init__(self, reuse=False):
        self.reuse = reuse
        self.obs = {"inner": {"count": vec(0, 0, 0)}}
        self.info = {}

    def reset(self, *, seed=None, options=None):
        if seed is None:
            self.episode += 1
        else:
            self.id = seed % 1000
            self.episode = 0
        self.t = 0
        return self._observe()

    def step(self, action):
        self.t += 1
        done = self.t == 2 + (self.id + self.episode) % 4
        odd = self.episode % 2 == 1
        obs, info = self._observe()
        return obs, 10.0 * self.t + action, done and not odd, done and odd, info

    def _observe(self):
        if not self.reuse:
            self.obs = {"inner": {"count": vec(0, 0, 0)}}
            self.info = {}
        self.obs["inner"]["count"][:] = self.id, self.episode, self.t
        self.info["score"] = self.t
        return self.obs, self.info


class Noise(gym.Env):
    """Each one-step episode pays a draw from the chosen generator."""

    observation_space = box(1)
    action_space = spaces.Discrete(2)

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
    """Sleeps at random when called, and writes a file for each process that calls it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.rng = random.SystemRandom()
        self.steps = 0

    def __call__(self):
        self.steps += 1
        if self.steps == 1:
            report = {
                "jax": "jax" in sys.modules,
                "platforms": os.environ.get("JAX_PLATFORMS"),
                "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
            }
            (self.folder / str(os.getpid())).write_text(json.dumps(report))
        if self.rng.random() < 0.05:
            time.sleep(self.rng.random() * 0.003)


def jittery_cartpole(folder):
    jitter = Jitter(folder)
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: jitter() or reward)


class Faulty(gym.Env):
    """Works normally, except that the env with the seed `victim` has a `fault` in step `at`."""

    observation_space = spaces.Dict(x=box(2, low=-1, high=1), n=spaces.Discrete(3))
    action_space = box(1, low=-1, high=1)

    def __init__(self, fault=None, at=40, victim=None, phase="step", child=None):
        self.fault = fault
        self.at = at
        self.victim = victim
        self.phase = phase
        self.steps = 0
        self.chosen = victim is None
        if child is not None:
            process = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(300)"])
            Path(child, str(process.pid)).touch()
        self._strike("construction")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.chosen |= seed is not None and seed == self.victim
        self._strike("reset")
        return {"x": self.np_random.uniform(-1, 1, 2).astype(np.float32), "n": 0}, {}

    def step(self, action):
        assert np.isfinite(action).all()
        self.steps += 1
        obs = {"x": vec(0, action[0]), "n": 1}
        reward = float(action[0])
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
                libc = ctypes.CDLL(None)
                mutex = ctypes.create_string_buffer(128)
                libc.pthread_mutex_lock(mutex)
                libc.pthread_mutex_lock(mutex)
            case "hang":
                time.sleep(300)
        return True


class Threads(Corridor):
    """Reports the size of the largest thread pool in its process as `threads`."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.threads = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        return super().reset()

    def step(self, action):
        return *super().step(action)[:4], {"threads": self.threads}


class ReportsJax(Corridor):
    def step(self, action):
        return *super().step(action)[:4], {"has_jax": "jax" in sys.modules}


class Sleepy(Corridor):
    """Waits for 3 ms in each step."""

    def step(self, action):
        time.sleep(0.003)
        return super().step(action)


class Matching(gym.Env):
    """Pays for repeating each observed bit. After `breaks_at` steps it pays at random."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def __init__(self, breaks_at=None, resets=True, length=8, pay=1.0, odd_seeds=()):
        self.breaks_at = breaks_at
        self.resets = resets
        self.length = length
        self.pay = pay
        self.odd_seeds = odd_seeds
        self.steps = 0
        self.episodes = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pay *= -1 if seed in self.odd_seeds else 1
        self.t = 0
        self.bit = int(self.np_random.integers(2))
        return self.bit, {}

    def step(self, action):
        self.t = self.t + 1
        self.steps = self.steps + 1
        broken = self.breaks_at is not None and self.steps > self.breaks_at
        right = self.np_random.random() < 0.3 if broken else action == self.bit
        reward = self.pay * (right if self.resets or not self.episodes else 1e-3 * right)
        self.bit = int(self.np_random.integers(2))
        done = self.t == self.length
        self.episodes += done
        return self.bit, float(reward), done, False, {}


class NoisyBandit(gym.Env):
    """Pays its first observation, with the action's sign, and some noise."""

    observation_space = box(2)
    action_space = spaces.Discrete(2)

    def __init__(self, noise):
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = vec(*self.np_random.normal(size=2))
        return self.obs, {}

    def step(self, action):
        reward = self.obs[0] * (2 * action - 1) + self.noise * self.np_random.normal()
        return self.obs, float(reward), True, False, {}


class VariableLength(gym.Env):
    """Pays 1 a step, for as many steps as its parameter `length` was at the reset."""

    observation_space = box(4)
    action_space = spaces.Discrete(2)

    def set_parameters(self, values):
        self.length = values["length"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length
        return np.zeros(4, np.float32), {}

    def step(self, action):
        self.left -= 1
        return np.zeros(4, np.float32), 1.0, self.left == 0, False, {}
