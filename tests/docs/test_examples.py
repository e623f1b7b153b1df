"""Runs a page's marked blocks as they are written, in order and in one folder."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import jsonschema
import pytest
import yaml

import podrace
from examples.fmu.build import COMPILER
from podrace.config.json_schema import json_schema
from tests.docs.pages import PAGES, blocks, name_of, undocumented
from tests.support import ROOT, finish

INTERPRETERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}
TEST_ONLY_VARIABLES = "JAX_NUM_CPU_DEVICES", "XLA_FLAGS", "PJRT_NPROC"
"""tests/conftest.py sets these. The examples run without them, with XLA as users get it."""
LONG_PAGES = {"docs/guides/split-gpus.md", "docs/gpus.md", "docs/python.md"}
"""Their examples are the README's again, with other settings or from Python."""


def cases():
    for page in PAGES:
        name = name_of(page)
        marks = {block.mark for block in blocks(page)}
        if "run" in marks:
            test_marks = pytest.mark.long if name in LONG_PAGES else ()
            yield pytest.param(page, {"run"}, id=name, marks=test_marks)
        if "long" in marks:
            yield pytest.param(page, {"run", "long"}, id=f"{name}-long", marks=pytest.mark.long)


def user_environment():
    variables = {key: value for key, value in os.environ.items() if key not in TEST_ONLY_VARIABLES}
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return variables | {"PATH": path, "PYTHONPATH": str(ROOT / "src")}


def output_of(block):
    process = subprocess.Popen(
        [*INTERPRETERS[block.language], block.code],
        env=user_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        done = finish(process, timeout=900)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    print(block.code, done.stdout, sep="\n")
    assert done.returncode == 0
    return done.stdout


@pytest.mark.parametrize(("page", "marks"), list(cases()))
def test_the_examples_run_and_print_what_the_page_shows(page, marks):
    for folder in ("examples", "standin"):
        shutil.copytree(ROOT / folder, folder)
    printed = None
    for block in blocks(page):
        if block.language == "text" and printed is not None:
            parts = block.code.split("...\n")
            assert re.search(".*".join(map(re.escape, parts)), printed, re.DOTALL)
        if "fmu/build.py" in block.code and not COMPILER:
            pytest.skip("there is no C compiler to build FMUs with")
        printed = output_of(block) if block.mark in marks else None

    for summary in Path().rglob("summary.json"):
        run = podrace.Run(summary.parent)
        jsonschema.validate(yaml.safe_load((run.path / "config.yaml").read_text()), json_schema())
        assert not undocumented({*run.summary, *(name for row in run.metrics for name in row)})
