"""The user's code and files on a machine that does not have them."""

import pickle
import shutil
import sys
from pathlib import Path

import pytest

from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.core.errors import InputError
from podrace.core.references import load_reference
from podrace.distributed import code_bundle
from podrace.distributed.code_bundle import CodeBundle
from tests.support import finish, python

ON_ANOTHER_MACHINE = """
import pathlib, pickle
from podrace.core.references import load_reference
bundle, packed = pickle.loads(pathlib.Path("sent").read_bytes())
location = bundle.unpack(pathlib.Path("scratch").resolve())
reference, table, plain, settings, function = location.loads(packed)
print(load_reference(reference)(table), plain, settings.word, function())
"""


def make_bundle(**settings):
    return CodeBundle.of(resolve([python_layer("test", settings)]).config)


def test_references_paths_and_late_imports_hold_on_another_machine(tmp_path, monkeypatch):
    files = {
        "code/env.py": "def make(table):\n"
        "    from parts.deep import word\n"
        "    return word + table.read_text() + open('data/maps/é.txt').read()\n"
        "class Settings:\n"
        "    word = 'd'",
        "code/parts/__init__.py": "",
        "code/parts/deep.py": "word = 'a'",
        "code/notes.txt": "not asked for",
        "table.csv": "b",
        "data/maps/é.txt": "c",
    }
    project = tmp_path / "project"
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text, "utf-8")
    monkeypatch.chdir(project)
    env = {"id": f"{project / 'code/env.py'}:make", "kwargs": {"table": project / "table.csv"}}
    bundle = make_bundle(env=env, layout={"ship": "data"})
    monkeypatch.setattr(sys, "path", list(sys.path))  # Loading a file adds its folder.
    settings = load_reference(f"{project / 'code/env.py'}:Settings")()
    values = env["id"], env["kwargs"]["table"], "code:text", settings, lambda: "e"
    pickled = bundle.labels.dumps(values)
    monkeypatch.chdir(tmp_path)
    Path("sent").write_bytes(pickle.dumps((bundle, pickled)))
    shutil.rmtree(project)

    result = finish(python("-c", ON_ANOTHER_MACHINE))

    assert result.stdout == "abc code:text d e\n", result.stderr
    assert not [*Path("scratch").rglob("notes.txt")]


def test_the_file_of_a_users_algorithm_is_bundled(tmp_path):
    (tmp_path / "mine.py").write_text("from tests.support.replay import Replay")
    bundle = make_bundle(env="CartPole-v1", algorithm={"name": f"{tmp_path / 'mine.py'}:Replay"})
    assert str(tmp_path / "mine.py") in bundle.files


def test_a_missing_or_huge_file_is_refused_by_name(monkeypatch):
    with pytest.raises(InputError, match=r"gone\.bin, which does not exist"):
        make_bundle(env="CartPole-v1", layout={"ship": "gone.bin"})
    Path("big.bin").write_bytes(bytes(10**6))
    monkeypatch.setattr(code_bundle, "MAX_BUNDLE_BYTES", 10**6 - 1)
    with pytest.raises(InputError, match=r"The largest file is .*big\.bin"):
        make_bundle(env="CartPole-v1", layout={"ship": "big.bin"})
