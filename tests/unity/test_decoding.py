"""Reading a player's messages, as the stand-in player encodes them, without any process."""

import struct

import numpy as np
import pytest

from podrace.core.errors import ContractError
from podrace.unity.messages import Message
from podrace.unity.sensors import Sensor
from podrace.unity.side_channels import decode_statistics
from standin import games
from standin.encoding import Encoder
from standin.games import camera
from standin.messages import CAPABILITIES
from standin.options import Options
from standin.side_channels import STATS
from standin.world import World
from tests.support import ROOT


def camera_observations(**settings):
    """Return each agent's image, and the state that it shows."""
    options = Options(game="camera", reveal_state=True, **settings)
    game = games.make(World(options, seed=0, num_areas=1, channels=None))
    (records,) = game.reset()
    data = Encoder(options, CAPABILITIES).message([records], b"")
    (behavior,) = Message.FromString(data).output.step.behaviors
    states, _ = records.observations
    return [record.observations[0] for record in behavior.value.records], states


@pytest.mark.parametrize(
    ("settings", "channels"),
    [
        ({}, 3),
        ({"package_version": "2.3.0"}, 3),
        ({"grayscale": True, "stack": 2}, 2),
        ({"channels": 5, "stack": 2}, 10),
        ({"png": False}, 3),
        ({"png": False, "package_version": "2.3.0"}, 3),
        ({"png": False, "layout_trap": False}, 3),
    ],
)
def test_an_image_is_read_with_its_channels_first(settings, channels):
    images, states = camera_observations(**settings)
    sensor = Sensor(
        0,
        images[0],
        channels_last="package_version" in settings,
        planar_floats="layout_trap" in settings,
    )
    expected = [camera.true_image(state, channels) for state in states]
    np.testing.assert_allclose(sensor.read(images) / sensor.leaf.high.max(), expected, atol=1e-6)
    assert sensor.leaf.form == "image"


def test_a_corrupt_png_is_refused():
    (image, *_), _ = camera_observations()
    sensor = Sensor(0, image, channels_last=False, planar_floats=False)
    image.png = image.png[:41] + bytes(len(image.png) - 53) + image.png[-12:]
    with pytest.raises(ContractError, match="observation 0 is not a PNG image"):
        sensor.read([image])


def test_a_truncated_side_channel_is_refused():
    with pytest.raises(ContractError, match="a side channel's message is cut short"):
        list(decode_statistics(STATS + struct.pack("<i", 100) + bytes(10)))


def test_only_one_module_uses_the_private_api_of_grpc():
    sources = (ROOT / "src").rglob("*.py")
    assert [file.name for file in sources if b"grpc._" in file.read_bytes()] == ["grpc_server.py"]
