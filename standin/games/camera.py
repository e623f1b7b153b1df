"""Find the bright patch: the answer depends on both its channel and its quadrant."""

import numpy as np

from standin import model
from standin.games.quiz import Quiz
from standin.world import World


def picture(state: int, channels: int, height: int, width: int) -> np.ndarray:
    """The uint8 [C, H, W] image of a state, which is 4 * channel + quadrant.

    Quadrants count in reading order. The dim background changes along every axis.
    """
    c, y, x = np.ogrid[:channels, :height, :width]
    pixels = ((11 * c + 5 * y + 3 * x) % 32).astype(np.uint8)
    channel, quadrant = divmod(state, 4)
    top, left = quadrant // 2 * (height // 2), quadrant % 2 * (width // 2)
    pixels[channel, top : top + height // 2, left : left + width // 2] += 224
    return pixels


def true_image(state: int, channels: int = 3, height: int = 20, width: int = 24) -> np.ndarray:
    """What a trainer should decode for a state: float32 [C, H, W] from 0 to 1."""
    return picture(int(state), channels, height, width) / np.float32(255)


def answer(state: np.ndarray) -> np.ndarray:
    """The rewarded choice, out of four."""
    return (state // 4 + state) % 4


class Camera(Quiz):
    def __init__(self, world: World) -> None:
        options = world.options
        (name,) = options.names("Camera")
        height, width = [options.size] * 2 if isinstance(options.size, int) else options.size
        channels = (1 if options.grayscale else options.channels) * options.stack
        self._states = 4 * channels
        self._reveal = options.reveal_state
        pictures = np.stack([picture(s, channels, height, width) for s in range(self._states)])
        sensors = [model.Camera("CameraSensor", pictures, options.png, options.stack)]
        if self._reveal:
            sensors.append(model.Floats("VectorSensor_size1", (1,)))
        behavior = model.Behavior(f"{name}?team=0", tuple(sensors), branches=(4,))
        super().__init__(world, behavior, world.agents(8))

    def ask(self) -> tuple[list[np.ndarray], None]:
        self._state = self.rng.integers(self._states, size=self.count)
        return [self._state, self._state[:, None]] if self._reveal else [self._state], None

    def mark(self, actions: model.Actions) -> np.ndarray:
        return (actions.discrete[:, 0] == answer(self._state)).astype(float)
