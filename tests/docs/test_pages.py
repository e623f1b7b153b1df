"""Holds what the manual says against the product, without running anything."""

import ast
import re
import runpy
import shlex
import tomllib
from pathlib import Path
from typing import get_args

import jsonschema
import pytest
import typer
import yaml

from podrace.algorithms.a2c import A2C
from podrace.algorithms.impala import Impala
from podrace.algorithms.pg import PolicyGradient
from podrace.algorithms.ppo import PPO
from podrace.algorithms.sac.learner import SAC
from podrace.algorithms.teams import POCA
from podrace.cli.main import app
from podrace.config.algorithms import BUILT_IN
from podrace.config.json_schema import json_schema
from podrace.config.layers import MLAGENTS_KEYS, assignment_layers, file_layer, target_layer
from podrace.config.reference import is_section, settings_of
from podrace.config.resolve import resolve
from podrace.config.schema import Config
from podrace.core.spans import Kind
from podrace.studies.grid import cells, read_axes
from podrace.training import rules
from podrace.unity.mlagents import flags
from tests.docs.pages import PAGES, blocks, name_of, prose, spans, undefined
from tests.support import ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)
VALIDATOR = jsonschema.Draft7Validator(json_schema())
COMMANDS = typer.main.get_command(app).commands


def command_lines(page):
    """Yield the words of each command in the page's shell blocks, from the program's name on."""
    for block in blocks(page):
        for line in block.code.replace("\\\n", " ").splitlines() if block.language == "sh" else ():
            for command in line.split("&&"):
                words = shlex.split(command, comments=True)
                yield words[: words.index(">")] if ">" in words else words


def check(words, *, whole=True):
    """Parse a line as its program does, and resolve the settings that it gives."""
    programs = [Path(word).name for word in words]
    start = next((i for i, it in enumerate(programs) if it in ("podrace", "podrace-learn")), None)
    if start is None or not (arguments := words[start + 1 :]) or words[0] == "pip":
        return
    if "--help" in arguments:
        return
    if is_learn := programs[start] == "podrace-learn":
        given = {"assignments": getattr(flags.parser().parse_args(arguments), "set", ())}
    else:
        name, *arguments = arguments
        command = COMMANDS[name]
        if not whole:  # A sentence may name a command, and end on a flag.
            known = {flag for it in command.params for flag in it.opts}
            assert {it for it in arguments if it.startswith("--")} <= known, words
            return
        given = command.make_context(name, arguments).params
    for cell in cells(read_axes(given.get("vary") or ())):
        layers = [*assignment_layers(given.get("assignments") or ()), *cell.layers]
        target = given.get("target") or "CartPole-v1"
        if is_learn or any(layer.data.keys() & MLAGENTS_KEYS for layer in layers):
            target = "standin/configs/ball.yaml"
        elif target.endswith(".yaml") and not target.startswith("examples/"):
            target = "CartPole-v1"  # The reader's own file.
        resolve([target_layer(target), *layers])


@each_page
def test_every_command_line_parses_and_its_settings_exist(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for words in command_lines(page):
        check(words)
    for span in spans(page):
        if re.fullmatch(r"--set [a-z_.]+=\S+", span) and not span.endswith("=N"):
            check(["podrace", "train", "CartPole-v1", *shlex.split(span)])
        elif "podrace " in span:
            check(shlex.split(span), whole=False)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("podrace train CartPole-v1 --stpes 5", "No such option"),
        ("podrace resume", "Missing"),
        (".venv/bin/podrace train a.yaml --set algorithm.gama=1", "no setting"),
        ("podrace scale CartPole-v1 --vary rollout.lags=0,1", "no setting"),
        ("podrace-learn a.yaml --set stop.mean_retrun=1", "no setting"),
    ],
)
def test_a_wrong_command_line_would_be_noticed(line, fault, monkeypatch):
    monkeypatch.chdir(ROOT)
    with pytest.raises(Exception, match=fault):
        check(shlex.split(line))


@each_page
def test_every_block_is_valid_in_its_language(page):
    for language, mark, code in blocks(page):
        assert mark in ("", "run", "long")
        assert language or not re.search(r"^podrace\b", code, re.MULTILINE), "mark it as sh"
        if language == "python":
            ast.parse(code)
        if language == "yaml":
            VALIDATOR.validate(yaml.safe_load(code))
            Path("block.yaml").write_text(code.replace("examples/", f"{ROOT}/examples/"))
            resolve([target_layer("CartPole-v1"), file_layer(Path("block.yaml"))])


def test_every_setting_that_a_sentence_names_exists():
    keys = {"algorithm": {key for it in BUILT_IN.values() for key in it.model_fields}}
    for it in settings_of(Config):
        if it.key not in keys and is_section(model := it.kind.types[0]):
            keys[it.key] = set(model.model_fields)
    others = {"env.step", "env.action_masks", "metrics.jsonl", "faults.log"}
    named = {
        found.groups()
        for page in PAGES
        for span in spans(page)
        if (found := re.match(r"(\w+)\.(\w+)", span))
        and found[1] in keys
        and found[0] not in others
    }
    assert len(named) > 30
    assert not [(section, key) for section, key in named if key not in keys[section]]


def test_the_readme_names_every_extra_and_no_page_names_another():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = set(project["optional-dependencies"])
    assert extras - {"test", "bench", "lint"} <= set(spans(ROOT / "README.md"))
    for page in PAGES:
        text = page.read_text("utf-8")
        listed = re.findall(r"pip install .*?\[([\w,]+)]|`(\w+)`\s\[?extra\b", text)
        assert {name for it in listed for name in "".join(it).split(",")} <= extras, page


def test_every_metric_is_defined():
    """test_examples.py adds whatever the examples' runs really logged."""
    learners = A2C, Impala, PolicyGradient, PPO, POCA, SAC
    names = [f"learn/{name}" for learner in learners for name in learner.metric_names()]
    names += [*rules._RUN, *rules._ROLE, *rules._GAME, *rules._GHOSTS]
    names += [f"eval/{name}" for name in (*rules._EVAL, *rules._CONTEST)]
    assert undefined([*names, "learn/nonsense"]) == ["learn/nonsense"]
    assert set(get_args(Kind)) <= set(spans(ROOT / "docs/speed.md"))


def test_the_generated_files_are_fresh():
    for name, text in runpy.run_path(str(ROOT / "docs/make_settings.py"))["files"]().items():
        fresh = (ROOT / "docs" / name).read_text("utf-8") == text
        assert fresh, f"{name} is stale. Run: python docs/make_settings.py"


@each_page
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings
            ]


def test_the_readme_leads_to_every_page():
    readme = prose(PAGES[0])
    assert not [page for page in PAGES[1:] if f"]({name_of(page)})" not in readme]


def test_the_picture_fetches_nothing():
    picture = (ROOT / "docs/terminal.svg").read_text("utf-8")
    assert re.findall(r"\w+://[^\s\"')]+", picture) == ["http://www.w3.org/2000/svg"]
