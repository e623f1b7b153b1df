"""Each kind of network learns what it should, and its control does not."""

import pytest

import podrace
from tests.learning.tasks import Cue, Spots, learn
from tests.support import long, train


@pytest.mark.parametrize(
    ("memory", "low", "high"), [("gru", 0.95, 1), long("lstm", 0.95, 1), (None, 0.3, 0.7)]
)
def test_only_memory_recalls_a_cue_across_rounds(memory, low, high):
    network = {"memory": memory, "memory_size": 16, "sequence_length": 8}
    _, run = learn(Cue, 12_288, {"learning_rate": {"start": 0.01}}, network=network)
    assert low <= podrace.evaluate(run.path, episodes=40).mean_return <= high


@pytest.mark.parametrize(
    ("encoder", "side"), [("small", 8), long("nature", 40), long("residual", 12)]
)
def test_each_encoder_learns_from_pixels(encoder, side):
    network = {"encoder": encoder, "hidden": [], "shared_critic": True}
    run = train(
        lambda: Spots(side),
        network=network,
        algorithm={"learning_rate": 5e-4},
        stop={"steps": 1536 if encoder == "small" else 3000},
    )
    assert run.metrics[0]["mean_return"] < 0.4
    assert run.summary["mean_return"] > 0.9
