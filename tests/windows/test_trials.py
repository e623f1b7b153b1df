"""What the process of a study's trial must do to work on Windows."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from podrace.config.layers import python_layer
from podrace.core.interrupts import Interrupted, Interrupts
from podrace.studies import trial
from podrace.studies.trial import TrialProcess
from tests.support import settings

ENV = """
import os
from pathlib import Path

def make():
    Path("inherits_pipe").write_text(str(not os.path.samestat(os.fstat(0), os.stat(os.devnull))))
    raise ValueError("café → 東京")
"""


@pytest.mark.long
def test_a_trial_hides_the_studys_pipe_from_children_and_reports_in_any_alphabet(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    Path("my_env.py").write_text(ENV, "utf-8")
    layer = python_layer("the test", settings(env={"id": f"{Path('my_env.py').absolute()}:make"}))
    with TrialProcess([layer], Path("run")) as process:
        assert process.wait(120)
        failure = str(process.failure())
    assert (Path("inherits_pipe").read_text(), "café → 東京" in failure) == ("False", True)


def test_a_trial_is_interrupted_and_not_killed_when_the_study_closes_its_pipe(monkeypatch):
    monkeypatch.setattr(trial, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(os, "kill", lambda *_: pytest.fail("On Windows no handler would run."))
    reader, writer = os.pipe()
    os.close(writer)
    with Interrupts(), pytest.raises(Interrupted) as raised:
        trial._stop_when_closed(reader)
    os.close(reader)
    assert raised.value.signal == signal.SIGTERM
