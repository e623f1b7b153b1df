"""Checks what the manual says against the product, without running its examples."""

import ast
import re
import runpy
import shlex
import tomllib
from pathlib import Path
from typing import get_args, get_origin

import jsonschema
import pytest
import typer
import yaml

from podrace.cli.main import app
from podrace.config.algorithms import ALGORITHMS
from podrace.config.json_schema import json_schema
from podrace.config.layers import assignment_layers, file_layer, target_layer
from podrace.config.resolve import resolve
from podrace.config.schema import Config
from podrace.config.targets import MLAGENTS_CONFIG
from podrace.config.values import Section
from podrace.core.references import load_reference
from podrace.core.spans import SpanKind
from podrace.studies.grid import cells, read_axes
from podrace.training import rules
from podrace.unity.mlagents import flags
from tests.docs.pages import PAGES, blocks, inline_code, name_of, prose, undocumented
from tests.support import ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)
VALIDATOR = jsonschema.Draft7Validator(json_schema())
COMMANDS = typer.main.get_command(app).commands
PROGRAMS = "podrace", "podrace-learn"
MLAGENTS_EXAMPLE = "standin/configs/ball.yaml"


def command_lines(page):
    """Yield the words of each command in the page's shell blocks, from the program's name on."""
    for block in blocks(page):
        if block.language != "sh":
            continue
        for line in block.code.replace("\\\n", " ").splitlines():
            for command in line.split("&&"):
                words = shlex.split(command, comments=True)
                yield words[: words.index(">")] if ">" in words else words


def check_command(words, *, complete=True):
    """Parse a line as its program does, and resolve the settings that it gives.

    A command within a sentence need not be `complete`: it may lack arguments, or end on a flag.
    """
    names = [Path(word).name for word in words]
    start = next((index for index, name in enumerate(names) if name in PROGRAMS), None)
    if start is None or words[0] == "pip":
        return
    arguments = words[start + 1 :]
    if not arguments or "--help" in arguments:
        return
    if names[start] == "podrace-learn":
        options = vars(flags.build_parser().parse_args(arguments))
        check_settings(MLAGENTS_EXAMPLE, options.get("set", ()), vary=())
        return
    name, *arguments = arguments
    command = COMMANDS[name]
    if complete:
        params = command.make_context(name, arguments).params
        target = params.get("target") or "CartPole-v1"
        if target.endswith(".yaml") and not target.startswith("examples/"):
            target = "CartPole-v1"  # The page means the reader's own file.
        check_settings(target, params.get("assignments") or (), params.get("vary") or ())
    else:
        known = {flag for param in command.params for flag in param.opts}
        assert {word for word in arguments if word.startswith("--")} <= known, words


def check_settings(target, assignments, vary):
    for cell in cells(read_axes(vary)):
        layers = [*assignment_layers(assignments), *cell.layers]
        is_mlagents = any(layer.data.keys() & MLAGENTS_CONFIG.keys for layer in layers)
        resolve([target_layer(MLAGENTS_EXAMPLE if is_mlagents else target), *layers])


def keys_by_section():
    """Return the settings of each section. Those of `algorithm` are every algorithm's."""
    keys = {}
    for name, field in Config.model_fields.items():
        is_optional = name in ("auto", "ghosts")
        kind = get_args(field.annotation)[0] if is_optional else field.annotation
        if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Section):
            keys[name] = set(kind.model_fields)
    keys["algorithm"] = {
        key for algorithm in ALGORITHMS.values() for key in algorithm.settings.model_fields
    }
    return keys


@each_page
def test_every_command_line_parses_and_its_settings_exist(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for words in command_lines(page):
        check_command(words)
    for span in inline_code(page):
        if re.fullmatch(r"--set [a-z_.]+=\S+", span) and not span.endswith("=N"):
            check_command(["podrace", "train", "CartPole-v1", *shlex.split(span)])
        elif "podrace " in span:
            check_command(shlex.split(span), complete=False)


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
        check_command(shlex.split(line))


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
    keys = keys_by_section()
    not_settings = {"env.step", "env.action_masks", "metrics.jsonl", "faults.log", "auto.md"}
    named = {
        match.groups()
        for page in PAGES
        for span in inline_code(page)
        if (match := re.match(r"(\w+)\.(\w+)", span))
        and match[1] in keys
        and match[0] not in not_settings
    }
    assert len(named) > 30
    assert not [(section, key) for section, key in named if key not in keys[section]]


def test_the_readme_names_every_extra_and_no_page_names_another():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = set(project["optional-dependencies"])
    assert extras - {"test", "bench", "lint"} <= set(inline_code(ROOT / "README.md"))
    for page in PAGES:
        text = page.read_text("utf-8")
        listed = re.findall(r"pip install .*?\[([\w,]+)]|`(\w+)`\s\[?extra\b", text)
        assert {name for groups in listed for name in "".join(groups).split(",")} <= extras, page


def test_every_metric_is_documented():
    """test_examples.py adds whatever the examples' runs really logged."""
    learners = [load_reference(algorithm.learner) for algorithm in ALGORITHMS.values()]
    names = [f"learn/{name}" for learner in learners for name in learner.metric_names()]
    names += [*rules.RUN_STATISTICS, *rules.ROLE_STATISTICS]
    names += [*rules.GAME_STATISTICS, *rules.GHOST_STATISTICS, *rules.DEPLOYED_STATISTICS]
    names += [f"eval/{name}" for name in (*rules.EVAL_STATISTICS, *rules.CONTEST_STATISTICS)]
    assert undocumented([*names, "learn/nonsense"]) == ["learn/nonsense"]
    assert set(get_args(SpanKind)) <= set(inline_code(ROOT / "docs/speed.md"))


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
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_readme_leads_to_every_page():
    readme = prose(PAGES[0])
    assert not [page for page in PAGES[1:] if f"]({name_of(page)})" not in readme]


def test_the_picture_fetches_nothing():
    picture = (ROOT / "docs/terminal.svg").read_text("utf-8")
    assert re.findall(r"\w+://[^\s\"')]+", picture) == ["http://www.w3.org/2000/svg"]
