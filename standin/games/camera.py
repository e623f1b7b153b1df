"""Find the bright patch: the answer depends on both its channel and its quadrant."""

import numpy as np

from standin import model
from standin.games.quiz import Quiz
from standin.world import World


def picture(state: int, channels: int, height: int, width: int) -> np.ndarray:
    """Return the uint8 [C, H, W] image of a state, which is 4 * channel + quadrant.

    Quadrants count in reading order. The dim background changes along every axis.
    """
    c, y, x = np.ogrid[:channels, :height, :width]
    pixels = ((11 * c + 5 * y + 3 * x) % 32).astype(np.uint8)
    channel, quadrant = divmod(state, 4)
    top = quadrant // 2 * (height // 2)
    left = quadrant % 2 * (width // 2)
    pixels[channel, top : top + height // 2, left : left + width // 2] += 224
    return pixels


def true_image(state: int, channels: int = 3, height: int = 20, width: int = 24) -> np.ndarray:
    """Return what a trainer should decode for a state: float32 [C, H, W] from 0 to 1."""
    return picture(int(state), channels, height, width) / np.float32(255)


def answer(state: np.ndarray) -> np.ndarray:
    """Return the rewarded choice, out of four."""
    return (state // 4 + state) % 4


class Camera(Quiz):
    """Shows each agent the image of a random state, and rewards the state's `answer`."""

    def __init__(self, world: World) -> None:
        options = world.options
        (name,) = options.names("Camera")
        height, width = [options.size] * 2 if isinstance(options.size, int) else options.size
        channels = (1 if options.grayscale else options.channels) * options.stack
        self._num_states = 4 * channels
        self._reveal = options.reveal_state
        pictures = np.stack([picture(s, channels, height, width) for s in range(self._num_states)])
        sensors = [model.CameraSensor("CameraSensor", pictures, options.png, options.stack)]
        if self._reveal:
            sensors.append(model.FloatSensor("VectorSensor_size1", (1,)))
        behavior = model.Behavior(f"{name}?team=0", tuple(sensors), branches=(4,))
        super().__init__(world, behavior, world.agents(8))

    def draw_questions(self) -> tuple[list[np.ndarray], None]:
        self._state = self.rng.integers(self._num_states, size=self.count)
        observations = [self._state]
        if self._reveal:
            observations.append(self._state[:, None])
        return observations, None

    def score_answers(self, actions: model.Actions) -> np.ndarray:
        return (actions.discrete[:, 0] == answer(self._state)).astype(float)
