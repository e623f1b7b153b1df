"""A run that was killed before its first checkpoint."""

import re
import shutil
from pathlib import Path

import pytest

import podrace
from tests.support import train
from tests.training.fake_runner import fake_rounds

pytestmark = pytest.mark.usefixtures("no_learning")


@pytest.fixture
def no_learning():
    with fake_rounds():
        yield


def killed_run(**options):
    """Copy a run's folder as it is on disk in its first round."""

    def copy(progress):
        shutil.copytree(progress.path, "killed")
        progress.stop()

    train("CartPole-v1", callback=copy, **options)
    assert not [*Path("killed").glob("checkpoints/*")]
    return podrace.Run("killed")


def test_resume_starts_it_again_from_its_first_weights():
    source = train("CartPole-v1", "source")
    run = killed_run(init_from=source.path)
    with pytest.raises(podrace.InputError, match=r"podrace resume \S*killed"):
        train("CartPole-v1", "killed")
    with pytest.raises(podrace.InputError, match=r"no checkpoint yet.*podrace resume \S*killed"):
        podrace.evaluate("killed")

    podrace.resume("killed", quiet=True)

    assert [row["env_steps"] for row in run.metrics] == [128, 256, 384, 512]
    assert Path(run.summary["init_from"]).is_relative_to(source.path)


@pytest.mark.parametrize("lost", ["summary", "checkpoints"])
def test_one_that_cannot_start_again_is_kept_and_a_command_is_named(lost):
    if lost == "summary":
        run = killed_run()
        (run.path / "summary.json").unlink()
    else:
        run = train("CartPole-v1")
        shutil.rmtree(run.path / "checkpoints")
    metrics = run.metrics

    with pytest.raises(podrace.InputError) as refusal:
        podrace.resume(run.path)

    assert run.metrics == metrics
    (target,) = re.findall(r"podrace train (\S+)", str(refusal.value))
    assert podrace.train(target, quiet=True).summary["env_steps"] == 512
