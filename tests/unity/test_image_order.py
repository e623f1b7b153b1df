"""The order of an uncompressed image's numbers: from players, in demos and in stored runs."""

import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import yaml

import podrace
from podrace.config.layers import assignment_layers
from podrace.config.resolve import resolve
from podrace.config.yaml_writer import to_yaml
from podrace.core.heartbeat import Heartbeat
from podrace.core.seeding import RandomStreams
from podrace.envs.source import EnvSource
from podrace.runs.folder import Run
from podrace.runs.loading import stored_layers
from podrace.unity.demos import read_demo_file
from podrace.unity.image_order import writes_planar_floats
from standin.games import camera
from tests.support import long
from tests.support.unity import build, learn, open_players, resolved
from tests.unity.test_demos import demo, floats

SCRAMBLED = "images of 'Camera' are scrambled"


def camera_build(version, name="Player", **options):
    return build(
        name, game="camera", reveal_state=True, png=False, package_version=version, **options
    )


def sees_true_images(env, channels=3):
    obs = env.reset([0]).reports["Camera"].deciding.obs
    return np.allclose(obs["[0]"], [camera.true_image(state, channels) for (state,) in obs["[1]"]])


def probed_config(settings):
    source = EnvSource.find(settings)
    with closing(source.factory):
        source.factory.probe(Heartbeat(), source, 1, RandomStreams(0), (), lambda: None)
    return settings.config


def test_packages_after_4_0_0_are_planar():
    by_pixel = ["", "2.3.0-exp.3", "3.0.0-exp.1", "3.0.0", "4.0.0", "4.0.0-pre.1"]
    planar = ["4.0.1", "4.0.3", "4.1.0-exp.1", "5.0.0", "10.0.0"]
    assert [version for version in by_pixel + planar if writes_planar_floats(version)] == planar


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("version", "stack"), [("4.0.0", 1), ("4.0.1", 2), long("4.1.0", 1), long("2.3.0", 2)]
)
def test_the_handshake_decides_how_a_players_images_are_read(version, stack):
    with open_players(camera_build(version, stack=stack)) as env:
        assert sees_true_images(env, channels=3 * stack)


def test_a_setting_that_is_no_switch_is_refused():
    with pytest.raises(podrace.InputError, match="planar_floats must be auto, true or false"):
        open_players(build(), kwargs={"planar_floats": "chw"})


def open_stored(config, *assignments):
    Path("run/checkpoints").mkdir(parents=True, exist_ok=True)
    Path("run/config.yaml").write_text(to_yaml(config))
    layers = stored_layers(Run("run"), assignment_layers(assignments))
    return closing(EnvSource.find(resolve(layers)).open(Heartbeat(), range(1), 0))


def test_a_stored_run_with_no_record_of_the_order_keeps_reading_by_pixel_and_is_warned():
    config = resolved(camera_build("4.0.2")).config
    with open_stored(config) as env, pytest.warns(UserWarning, match=SCRAMBLED):
        assert not sees_true_images(env)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:The stored env's arguments")
def test_a_new_run_follows_its_player_to_a_later_package():
    config = probed_config(resolved(camera_build("4.0.0")))
    assert config.env.kwargs == {"planar_floats": "auto", "demo_planar_floats": False}
    with open_stored(config, f"env.id=unity:{camera_build('4.0.2', 'Upgraded')}") as env:
        assert sees_true_images(env)


def picture_demo(planar):
    """Return a file of six pictures, and the pictures."""
    pictures = np.stack([camera.true_image(state) for state in range(6)])
    on_wire = pictures if planar else pictures.transpose(0, 2, 3, 1)
    marks = {"shape": pictures.shape[1:], "properties": (1, 2, 2)}
    return demo(lambda i: [floats(on_wire[i]) | marks]), pictures[:-1]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_demo_is_read_as_the_players_images_are():
    data, pictures = picture_demo(planar=True)
    kwargs = probed_config(resolved(camera_build("4.0.2"))).env.kwargs
    assert kwargs["demo_planar_floats"] is True
    np.testing.assert_array_equal(read_demo_file(data, None, kwargs).obs["[0]"], pictures)


@pytest.mark.parametrize("planar", [True, False])
def test_a_demo_in_the_other_order_is_noticed(planar):
    data, pictures = picture_demo(planar)
    with pytest.warns(UserWarning, match=f"demo_planar_floats to {str(planar).lower()}"):
        read_demo_file(data, None, {"demo_planar_floats": not planar})
    with warnings.catch_warnings(action="error"):
        for kwargs in ({"demo_planar_floats": planar}, {}):
            np.testing.assert_array_equal(read_demo_file(data, None, kwargs).obs["[0]"], pictures)


@pytest.mark.long
def test_the_exported_model_plays_well_on_true_images_and_a_resume_keeps_the_order():
    block = {
        "max_steps": 6000,
        "hyperparameters": {"batch_size": 64, "buffer_size": 256, "learning_rate": 0.003},
        "network_settings": {"hidden_units": 32, "vis_encode_type": "fully_connected"},
        "reward_signals": {"extrinsic": {"gamma": 0.1}},
    }
    player = build(game="camera", png=False, package_version="4.0.2")
    run, _ = learn({"behaviors": {"Camera": block}}, "--env", player, "--seed", 0)
    states = np.arange(12)
    inputs = {
        "obs_0": np.stack([camera.true_image(state) for state in states]),
        "action_masks": np.ones((12, 4), np.float32),
    }
    model = onnxruntime.InferenceSession(run.path / "Camera.onnx")
    (choices,) = model.run(["deterministic_discrete_actions"], inputs)
    assert (choices[:, 0] == camera.answer(states)).mean() > 0.8

    file = run.path / "config.yaml"
    stored = yaml.safe_load(file.read_text())
    assert stored["env"]["kwargs"].pop("planar_floats") == "auto"
    assert stored["env"]["kwargs"].pop("demo_planar_floats") is True
    file.write_text(yaml.safe_dump(stored))
    longer = {"behaviors": {"Camera": block | {"max_steps": 8000}}}
    with pytest.warns(UserWarning, match=SCRAMBLED):
        learn(longer, "--env", player, "--resume")
    assert yaml.safe_load(file.read_text())["env"]["kwargs"]["planar_floats"] is False
