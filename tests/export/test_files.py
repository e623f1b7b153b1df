"""Where exports are written, and the command."""

import sys
from pathlib import Path

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from typer.testing import CliRunner

import podrace
from podrace.cli.main import app
from podrace.export.model import to_onnx
from podrace.runs.checkpoints import Checkpoint, CheckpointManager
from tests.support import command, finish, python, train
from tests.support.exports import gym_spec, run, saved_role, session, unity_spec

NETWORK = """
import pathlib, equinox, jax, numpy
pathlib.Path("imported").touch()
def make(shapes, *, key):
    return equinox.Partial(jax.numpy.dot, numpy.eye(8, 4, dtype="f"))
"""


def role(width):
    return saved_role(unity_spec((width,), continuous=1))


def save_checkpoint(roles, kind="step", steps=10, folder="run"):
    Path(folder).mkdir(exist_ok=True)
    return CheckpointManager(Path(folder)).add(kind, Checkpoint(steps, roles, {}), keep=9)


def test_the_command_exports_a_run():
    spec = gym_spec(spaces.Box(-9, 9, (4,)), spaces.Discrete(2))
    save_checkpoint({"agent": saved_role(spec)}, steps=128, folder="[red] run")

    arguments = ["export", "[red] run", "--unity", "--out", "new/a b.onnx", "--checkpoint", "128"]
    done = CliRunner().invoke(app, arguments)

    assert (done.exit_code, done.stdout, done.stderr) == (0, f"Wrote {Path('new/a b.onnx')}\n", "")
    obs = np.random.default_rng(0).standard_normal((1000, 4), np.float32)
    feeds = {"obs_0": obs, "action_masks": np.ones((1000, 2), np.float32)}
    chosen = run(session("new/a b.onnx"), feeds)["deterministic_discrete_actions"][:, 0]
    assert set(chosen) == {0, 1}
    np.testing.assert_array_equal(chosen, podrace.load("[red] run").act(obs))


def test_a_network_that_a_checkpoint_names_is_imported_only_when_asked():
    Path("my net.py").write_text(NETWORK)
    reference = f"{Path('my net.py').resolve()}:make"

    def same_shapes(shapes, *, key):
        return eqx.Partial(jnp.dot, np.eye(8, 4, dtype=np.float32))

    saved = saved_role(gym_spec(spaces.Box(-9, 9, (4,)), spaces.Discrete(2)), custom=same_shapes)
    network = saved.network | {"custom": {"id": reference, "kwargs": {}}}
    save_checkpoint({"agent": saved._replace(network=network)})

    for use in (podrace.export_onnx, podrace.load):
        with pytest.raises(podrace.InputError, match="runs no code unasked"):
            use("run")
    assert not Path("imported").exists()
    assert CliRunner().invoke(app, ["export", "run", "--network", reference]).exit_code == 0
    assert Path("imported").exists()


@pytest.mark.long
def test_the_command_imports_a_trained_runs_network_when_asked():
    Path("my net.py").write_text(NETWORK)
    train("CartPole-v1", "run", network={"custom": "my net.py:make"}, stop={"steps": 128})
    assert command("export", "run").returncode == 2
    assert command("export", "run", "--network", "my net.py:make").returncode == 0
    obs = np.random.default_rng(0).standard_normal((1000, 4), np.float32)
    chosen = run(session("run/policy.onnx"), {"obs": obs})["action"]
    np.testing.assert_array_equal(chosen, podrace.load("run").act(obs))


def test_checkpoints_and_places():
    file = save_checkpoint({"agent": role(1)}, steps=10)
    save_checkpoint({"agent": role(2)}, "best", 20)
    save_checkpoint({"agent": role(3)}, steps=30)
    Path("folder").mkdir()
    for arguments, checkpoint, expected, width in [
        (["run"], "latest", "run/policy.onnx", 3),
        (["run"], "best", "run/policy.onnx", 2),
        (["run", "folder"], 10, "folder/policy.onnx", 1),
        ([file], "latest", "run/checkpoints/step-000000000010.onnx", 1),
    ]:
        assert podrace.export_onnx(*arguments, checkpoint=checkpoint) == {"agent": Path(expected)}
        assert session(expected).get_inputs()[0].shape == ["batch", width]


def test_each_role_gets_a_file_of_its_own_in_the_folder_whatever_its_name():
    names = ["Striker", "striker", "../../up", "a/b", "a:b", "", "門" * 200]
    roles = {name: role(width) for width, name in enumerate(names, 1)}
    save_checkpoint(roles)

    files = podrace.export_onnx("run", "out/m.onnx")

    assert files["Striker"] == Path("out/m-Striker.onnx")
    assert set(Path("out").iterdir()) == set(files.values())
    assert len({file.name.lower() for file in files.values()}) == len(names)
    assert all(files[name].read_bytes() == to_onnx(roles[name], unity=False) for name in names)
    assert podrace.export_onnx("run", "one.onnx", role="a/b") == {"a/b": Path("one.onnx")}
    assert podrace.export_onnx("run", role="Striker") == {
        "Striker": Path("run/policy-Striker.onnx")
    }
    with pytest.raises(podrace.InputError, match="Choose one of this run's roles"):
        podrace.export_onnx("run", role="Goalie")


def test_a_refusal_writes_nothing():
    unfit = saved_role(gym_spec(spaces.Discrete(2), spaces.Discrete(2)))
    checkpoint = save_checkpoint({"a": role(1), "b": unfit})
    with pytest.raises(podrace.InputError, match=r"role 'b' .* does not fit Unity"):
        podrace.export_onnx("run", unity=True)
    for content in (b"notes", b"\x08\x04", checkpoint.read_bytes()):
        Path("run/policy-b.onnx").write_bytes(content)
        with pytest.raises(podrace.InputError, match="is not an ONNX model"):
            podrace.export_onnx("run")
        assert Path("run/policy-b.onnx").read_bytes() == content
    for out in ("run/policy-b.onnx/m.onnx", "x" * 300):
        with pytest.raises(podrace.InputError, match="cannot be written to"):
            podrace.export_onnx("run", out)
    assert [file.name for file in Path().rglob("*.onnx*")] == ["policy-b.onnx"]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    for module in ("podrace.export.files", "podrace.export.graph"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    with pytest.raises(podrace.InputError, match=r"podrace\[onnx\]"):
        podrace.export_onnx("run")


@pytest.mark.long
def test_a_missing_extra_gives_one_line():
    save_checkpoint({"agent": role(1)})
    script = "import sys; sys.modules['onnx'] = None; from podrace.cli.main import main; main()"
    result = finish(python("-c", script, "export", "run"))
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert 'pip install "podrace[onnx]"' in result.stderr
