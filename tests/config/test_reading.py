"""Reading settings from files, flags and recipes, and the messages for their mistakes."""

import codecs
import re
from pathlib import Path

import pytest

from podrace.config import yaml_reader
from podrace.config.layers import assignment_layers, python_layer, target_layer
from podrace.config.resolve import resolve
from podrace.config.schema import default_groups
from podrace.config.yaml_writer import to_yaml
from podrace.core.errors import InputError
from podrace.envs.source import EnvSource
from tests.support import ROOT

CLEAN = """\
# Größe: ünïcödé in a comment
name: 1e5
env:
  id: Pendulum-v1
  kwargs: {g: 1e1, count: 1_000, flag: true, tag: 695e0514, quoted: "1e3", nothing: null}
algorithm:
  learning_rate: 1e-4
stop:
  steps: 5.0e5
checkpoint:
  every_steps: 1_000_000
"""


def read(content, *assignments):
    Path("run.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return resolve([target_layer("run.yaml"), *assignment_layers(assignments)]).config


def error_of(content, *assignments):
    with pytest.raises(InputError) as raised:
        read(content, *assignments)
    return str(raised.value)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\t\n").replace("steps: ", "steps:\t"),
        "---\n" + CLEAN + "eval:\n...\n",
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("cp1252"),
    ],
)
def test_a_file_loads_however_it_was_saved_and_values_take_their_fields_types(content):
    config = read(content)
    assert (config.name, config.algorithm.learning_rate.start) == ("1e5", 0.0001)
    assert repr((config.stop.steps, config.checkpoint.every_steps)) == "(500000, 1000000)"
    assert repr(config.env.kwargs) == repr(
        {
            "g": 10.0,
            "count": 1000,
            "flag": True,
            "tag": "695e0514",
            "quoted": "1e3",
            "nothing": None,
        }
    )


UNICODE_ENCODINGS = {
    "utf-8": (b"", "utf-8"),
    "utf-8 with BOM": (codecs.BOM_UTF8, "utf-8"),
    "utf-16-le": (b"", "utf-16-le"),
    "utf-16-be": (b"", "utf-16-be"),
    "utf-16-le with BOM": (codecs.BOM_UTF16_LE, "utf-16-le"),
    "utf-16-be with BOM": (codecs.BOM_UTF16_BE, "utf-16-be"),
    "utf-32-le with BOM": (codecs.BOM_UTF32_LE, "utf-32-le"),
    "utf-32-be with BOM": (codecs.BOM_UTF32_BE, "utf-32-be"),
}
# Statistical detectors misread or refuse several of these short files.
WESTERN_NAMES = ["x", "é", "café", "Größe", "€5", "±1", "año", "ÉTÉ_µs_±1_±1", "“¿qué”", "½"]
OTHER_NAMES = ["学习率", "привет", "λ", "─────", "😀"]


def assert_names_are_read(names, encoding, mark=b""):
    for name in names:
        for text in (f"name: {name}", f"# coding: cp1252\r\nname: {name}\r\n"):
            Path("run.yaml").write_bytes(mark + text.encode(encoding))
            assert yaml_reader.read_file(Path("run.yaml")).data == {"name": name}


@pytest.mark.parametrize(("mark", "encoding"), UNICODE_ENCODINGS.values(), ids=UNICODE_ENCODINGS)
def test_a_short_unicode_file_keeps_its_text(mark, encoding):
    assert_names_are_read(WESTERN_NAMES + OTHER_NAMES, encoding, mark)


def test_a_short_windows_1252_file_keeps_its_text():
    assert_names_are_read(WESTERN_NAMES, "cp1252")


@pytest.mark.parametrize("content", [b"name: \x81", "name: x".encode("utf-16")[:-1]])
def test_a_file_in_no_known_encoding_is_refused(content):
    assert error_of(content) == "run.yaml is not text in UTF-8 or UTF-16. Save it as UTF-8."


def test_overrides_and_saved_configs_read_like_files():
    config = read(CLEAN)
    assert read(to_yaml(config)) == config
    assignments = ["name=1e5", "algorithm.learning_rate=1e-4", "stop.steps=5.0e5"]
    assignments += [
        "checkpoint.every_steps=1_000_000",
        "env.kwargs=" + CLEAN.split("kwargs: ")[1].split("\n")[0],
    ]
    assert read("env: Pendulum-v1", *assignments) == config


def test_flags_beat_the_file_which_beats_the_recipe_which_beats_the_defaults():
    defaults, recipe = read("env: Pendulum-v1\nrecipe: false"), read("env: Pendulum-v1")
    file = "env: Pendulum-v1\nalgorithm: {gamma: 0.5, epochs: 3}"
    config = read(file, "algorithm.epochs=2")
    assert defaults.algorithm.gamma == 0.99 != recipe.algorithm.gamma
    assert (config.algorithm.gamma, config.algorithm.epochs) == (0.5, 2)
    assert config.algorithm.learning_rate == recipe.algorithm.learning_rate


@pytest.mark.parametrize(
    "path",
    sorted(ROOT.glob("src/podrace/config/recipes/**/*.yaml")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_each_recipe_is_valid_labelled_and_for_a_real_env(path):
    named = re.search(r"OpenSpiel|PettingZoo", path.read_text())
    env = {"Atari": "ALE/Pong-v5", "Breakout-MinAtar": "jax:Breakout-MinAtar"}.get(
        path.stem, f"{named[0].lower()}:{path.stem}" if named else path.stem
    )
    algorithm = "ppo" if path.parent.name == "recipes" else path.parent.name
    resolved = resolve([target_layer(env), python_layer("", {"algorithm": algorithm})])
    assert resolved.recipe == f"the recipe for {path.stem}"
    assert resolved.layers[0].data["algorithm"]["name"] == algorithm
    assert path.read_text().startswith(("# Tuned for", "# Not tuned"))
    assert EnvSource.find(resolved).factory.config.id == env


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            "algorithm:\n  gamma: 1.5",
            "line 3: algorithm.gamma must be a number from 0 to 1; it is '1.5'",
        ),
        ("algorithm:\n  gamma: .nan", "line 3: algorithm.gamma must be a number from 0 to 1"),
        ("algorithm:\n  gamma: 0,99", "line 3: algorithm.gamma must be a number from 0 to 1"),
        ("stop:\n  steps: 1.5", "line 3: stop.steps must be a whole number of 1 or more"),
        ("stop:\n  steps: -5", "line 3: stop.steps must be a whole number of 1 or more"),
        ("stop:\n  steps: 1e999", "line 3: stop.steps must be below 9.2e"),
        ("eval:\n  envs:", "line 3: eval.envs must be a whole number of 1 or more; it is empty"),
        ("seed: true", "line 2: seed must be a whole number of 0 or more"),
        (
            "network:\n  hidden:\n  - 64\n  - 0",
            "line 5: network.hidden[1] must be a whole number from 1 to",
        ),
        ("network: {activation: tahn}", "line 2: network.activation must be 'tanh', 'relu'"),
        ("network: {shared_critic: maybe}", "must be true or false"),
        ("network: {shared_critic: true, critic_hidden: 8}", "line 2: network: a shared critic"),
        ("layout: {workers: many}", "must be 'auto' or a whole number from 0 to"),
        ("rollout: 5", "line 2: rollout must be a mapping"),
        ("algorithm: {learning_rate: fast}", "must be a number of 0 or more, or a schedule"),
        ("algorithm: {learning_rate: {start: 1, ende: 0}}", "Did you mean 'end'?"),
        (
            "algorithm:\n  learning_rat: 1",
            "line 3: there is no setting 'algorithm.learning_rat'. Did you mean 'learning_rate'?",
        ),
        ("algorithm: {name: a2c, epochs: 2}", "a2c takes no algorithm.epochs, which is for ppo, m"),
        ("algorithm: {name: pop}", "Did you mean 'ppo'?"),
        ("netwrok: {}", "line 2: there is no setting 'netwrok'. Did you mean 'network'?"),
        ("gamma: 0.9", "Did you mean 'algorithm.gamma'?"),
        ("stop: {when: [mean_return = 3]}", "must be a rule such as"),
        ("seed: 1\nseed: 2", "line 3: 'seed' is already set on line 2"),
        ("stop:\n\tsteps: 5", "line 3: YAML does not allow a tab here. Use spaces"),
        ("stop: {steps: 5", "line 2: while parsing"),
        ("seed: !!python/object/apply:os.getpid []", "line 2: the tag"),
        ("seed: 1\x00", "line 2: remove the control character"),
        ("format_version: 2", "line 2: it has format version 2, and this podrace reads 1. Upgrade"),
        ("format_version: 0", "line 2: format_version must be"),
    ],
)
def test_a_mistake_gets_its_file_line_and_fix(lines, expected):
    message = error_of("env: CartPole-v1\n" + lines)
    assert message.startswith("run.yaml, line")
    assert expected in message


def test_a_mistake_is_blamed_on_the_layer_that_made_it():
    good = "env: CartPole-v1\nalgorithm: {gamma: 0.9}"
    assert error_of(good, "algorithm.gamma=2").startswith("--set algorithm.gamma=2: ")
    assert error_of(good.replace("0.9", "9"), "algorithm.epochs=2").startswith("run.yaml, line 2")
    assert "section.key=value" in error_of(good, "algorithm.gamma")
    assert error_of("seed: 1") == "run.yaml: env is missing."
    assert "must hold settings" in error_of("")
    with pytest.raises(
        InputError, match=r"train\(\): there is no setting 'steps'\. Did you mean 'stop\.steps'"
    ):
        resolve([target_layer("CartPole-v1"), python_layer("train()", {"steps": 5})])


def alias_bomb():
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
    return "\n".join(
        lines + [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]" for i in range(1, 12)]
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (alias_bomb(), "expands to more than"),
        ("a: &a [*a]", "levels deep"),
        ("a: &a {<<: *a}", "levels deep"),
        ("a: " + "[" * 5000, "levels deep"),
        ("#" * 1_000_001, "over 1 MB"),
    ],
    ids=["aliases", "cycle", "merge cycle", "nesting", "size"],
)
def test_a_huge_document_is_refused(content, expected):
    assert expected in error_of(content)


def test_off_turns_an_optional_setting_off_and_is_otherwise_text():
    Path("off.yaml").write_text(
        "env: CartPole-v1\nname: off\nalgorithm: {kl_limit: off}\nnetwork: {memory: off}"
    )
    config = resolve([target_layer("off.yaml")]).config
    assert (config.algorithm.kl_limit, config.network.memory, config.name) == (None, None, "off")


def test_anchors_and_merge_keys_work():
    config = read("env: {id: X, kwargs: {a: &a {n: 1, m: 2}, b: {<<: *a, m: 3}}}")
    assert config.env.kwargs["b"] == {"n": 1, "m": 3}


def test_a_file_named_in_a_config_is_found_beside_it(tmp_path):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/env.py").touch()
    (tmp_path / "task/run.yml").write_text("env: env.py:make")
    assert resolve([target_layer("task/run.yml")]).config.env.id == f"{tmp_path}/task/env.py:make"


def test_the_default_number_of_groups_doubles_with_four_times_the_envs():
    expected = {1: 1, 2: 2, 63: 2, 64: 4, 255: 4, 256: 8, 1024: 16}
    assert {envs: default_groups(envs) for envs in expected} == expected


def test_a_role_with_another_algorithm_keeps_its_own_defaults():
    def algorithm(role, **settings):
        layer = python_layer("", {"env": "Made-v0", **settings})
        return resolve([layer]).config.algorithm_of(role)

    inherited = algorithm("a", algorithm={"gamma": 0.5}, roles={"a": {"algorithm": "sac"}})
    assert inherited == algorithm("a", algorithm={"name": "sac", "gamma": 0.5})
