"""Prints what ML-Agents' own library reads from .demo files. It runs in ML-Agents' interpreter."""

import json
import sys

import numpy as np


def summarise(obs, action, reward, done):
    """Return shapes, and sums weighted by position, so that any value out of order shows."""

    def weighted_sum(values):
        flat = np.asarray(values, np.float64).ravel()
        return float(flat @ (1 + np.arange(flat.size) % 97))

    shapes = [list(np.shape(sensor)) for sensor in obs]
    return {"shapes": shapes, "sums": [weighted_sum(part) for part in (*obs, action, reward, done)]}


def read_with_mlagents(path):
    from mlagents.trainers.buffer import BufferKey as Key
    from mlagents.trainers.demo_loader import load_demonstration, make_demo_buffer
    from mlagents.trainers.trajectory import ObsUtil

    spec, pairs, _ = load_demonstration(path)
    for index, sensor in enumerate(spec.observation_specs):
        if sensor.shape[2:] == (
            3,
        ):  # Its version 1 refuses the channels-last images of older files.
            spec.observation_specs[index] = sensor._replace(shape=(3, *sensor.shape[:2]))
            for pair in pairs:
                pair.agent_info.observations[index].shape[:] = (3, *sensor.shape[:2])
    buffer = make_demo_buffer(pairs, spec, 1)
    obs = [np.array(sensor) for sensor in ObsUtil.from_buffer(buffer, len(spec.observation_specs))]
    kinds = (Key.DISCRETE_ACTION, Key.CONTINUOUS_ACTION)
    action = np.hstack(
        [np.array([[*row] for row in buffer[key]]) for key in kinds if key in buffer]
    )
    return summarise(obs, action, buffer[Key.ENVIRONMENT_REWARDS], buffer[Key.DONE])


if __name__ == "__main__":
    print(json.dumps([read_with_mlagents(path) for path in sys.argv[1:]]))
