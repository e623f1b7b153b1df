"""Checks with the jsonschema library that the JSON Schema agrees with podrace's own reader."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from podrace.config import targets, yaml_reader
from podrace.config.algorithms import ALGORITHMS
from podrace.config.json_schema import json_schema
from podrace.config.layers import target_layer
from podrace.config.resolve import resolve
from podrace.config.validation import validate
from podrace.config.values import PlainScalar, infer_types
from podrace.config.yaml_writer import to_yaml
from podrace.core.errors import InputError
from tests.support import ROOT

VALIDATOR = jsonschema.Draft7Validator(json.loads(json.dumps(json_schema(), allow_nan=False)))
FAST_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
FILES = [
    *sorted(ROOT.glob("src/podrace/config/recipes/**/*.yaml")),
    *sorted(ROOT.glob("examples/**/*.yaml")),
    *sorted(ROOT.glob("standin/configs/*.yaml")),
]
OWN_ALGORITHM = """\
from podrace.config.algorithms import AlgorithmConfig
class Mine:
    class Settings(AlgorithmConfig):
        patience: int = 1
"""
VALID_CONFIGS = """\
env: {id: Pendulum-v1, kwargs: {g: 9.8}, wrappers: [ClipAction, {id: TimeLimit, kwargs: {a: 1}}]}
env: {id: CartPole-v1, kwargs: , wrappers: FlattenObservation}
env: {id: "unity:", kwargs: {time_scale: 100, args: [--level, 3], no_graphics: yes}}
env: {id: a.FMU, kwargs: {inputs: {a: [0, 1], b: {values: [true, false]}, c: }, reward: {x: -1}}}
env: {id: "fmu:a", kwargs: {inputs: [a, b], outputs: x, terminated: off, start: {k: 1}}}
name: 1e5
eval:
faults:
stop: {steps: 1e6, episodes: 1_000, minutes: 5.0e1, mean_return: -200, when: "mean_length > 5"}
stop: {steps: off}
stop: {steps: null}
algorithm: sac
algorithm: {learning_rate: 3e-4, clip_range: {start: 0.2, shape: cosine}, kl_limit: off}
algorithm: {name: impala, rho_clip: 2, rnd: on, curiosity: {network: {hidden: 32}}}
algorithm: {name: sac, warmup: 10, gail: expert.demo, cloning: {demos: d, epochs: 1}, rnd: off}
algorithm: {name: "own.py:Mine", patience: 3}
{algorithm: "own.py:Mine", roles: {a: {algorithm: {patience: 3}}}}
{algorithm: {name: sac}, roles: {a: {algorithm: {warmup: 5}}, b: {algorithm: {name: a2c}}}}
roles: {a: {algorithm: {epochs: 2}, agents: 0}, b: {algorithm: pg}, c: , d: {fixed: random}}
roles: {a: {init_from: {id: runs/a, checkpoint: 4096}, ghosts: off, stop: ["transitions >= 1e6"]}}
network: {hidden: [], memory: off, custom: "net.py:Net", shared_critic: on}
{teams: {red: "red_*", blue: [a, b]}, self_play: {turn_steps: 5e4, opponents: prioritized}}
{self_play: {turn_steps: {red: 50_000}, streak: auto}, ghosts: {}}
parameters: {a: 8, b: {uniform: [0, 1]}, c: {lessons: [{value: {ranges: [[0, 1]]}}]}}
layout: {workers: auto, devices: 1gpu, cluster: true, ship: data}
{eval: {against: random}, alarms: {collapse: off}, metrics: {noise_scale_every: off}}
"""
INVALID_CONFIGS = """\
sede: 1
env: {id: CartPole-v1, kwarg: {}}
env: {id: CartPole-v1, wrappers: [{id: ClipAction, kwarg: {}}]}
env: {id: "unity:", kwargs: {timescale: 100}}
env: {id: a.fmu, kwargs: {inputs: {a: {value: [0, 1]}}}}
algorithm: pop
algorithm: {name: pop}
algorithm: {gama: 0.9}
algorithm: {warmup: 10}
algorithm: {name: sac, epochs: 10}
algorithm: {name: pg, rnd: on}
algorithm: {gamma: 1.5}
algorithm: {gamma: high}
algorithm: {learning_rate: {start: 1e-3, ned: 0}}
algorithm: {rnd: {network: {memory: gru}}}
roles: {a: {algoritm: {}}}
roles: {a: {algorithm: {warmup: 5}}}
roles: {a: {algorithm: {name: sac, epochs: 5}}}
{algorithm: sac, roles: {a: {algorithm: {epochs: 5}}}}
roles: {a: {network: {hiden: [8]}}}
network: {activation: gelu}
network: {hidden: [0]}
network: {squash: maybe}
rollout: {length: 0.5}
rollout: {length: off}
rollout: {length: auto}
layout: {step_timeout_s: 0}
parameters: {a: {uniform: [0, 1, 2]}}
parameters: {a: {lessons: [{value: 1, treshold: 2}]}}
"""


def as_yaml_1_2(value):
    """Type scalars as editors do: yes, no, on, off and numbers with underscores stay text."""
    if isinstance(value, dict):
        return {str(key): as_yaml_1_2(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_yaml_1_2(item) for item in value]
    if isinstance(value, PlainScalar) and ("_" in value or value in ("yes", "no", "on", "off")):
        return str(value)
    return infer_types(value)


def read_by_other_readers(text):
    """Return the data as a YAML 1.1 reader and as a YAML 1.2 reader see it."""
    return yaml.load(text, FAST_LOADER), as_yaml_1_2(yaml_reader.read_text(text, "the text").data)


def read_by_podrace(text):
    Path("own.py").write_text(OWN_ALGORITHM)
    Path("run.yaml").write_text(text)
    resolved = resolve([target_layer("CartPole-v1"), target_layer("run.yaml")], use_recipe=False)
    env = resolved.config.env
    if options := targets.kind_of(env.id).options:
        validate(options.load(), env.kwargs, resolved.layers)
    return resolved.config


def test_the_schema_is_valid_and_describes_every_key():
    VALIDATOR.check_schema(schema := VALIDATOR.schema)
    forms = [part.get("anyOf", [part])[0] for part in (schema, *schema["definitions"].values())]
    keys = [item for form in forms for item in form.get("properties", {}).items()]
    assert len(keys) > 250
    assert not [key for key, setting in keys if not setting.get("description")], (
        "add a docstring under each"
    )


def test_defaults_are_shown_as_a_file_would_hold_them():
    def setting(definition, key):
        return VALIDATOR.schema["definitions"][definition]["properties"][key]

    assert setting("PPO", "clip_range")["default"] == 0.2
    assert setting("PPO", "learning_rate")["default"]["start"] == 1e-3
    assert setting("Network", "hidden")["default"] == [64, 64]
    assert "default" not in setting("Network", "memory")
    # Draft 7 would ignore a description or a default that stood beside a reference.
    assert "$ref" not in setting("PPO", "clip_range")


def assert_valid(*texts):
    for text in texts:
        first, second = read_by_other_readers(text)
        VALIDATOR.validate(first)
        if repr(second) != repr(first):
            VALIDATOR.validate(second)


@pytest.mark.parametrize(
    "text", [*VALID_CONFIGS.splitlines(), *(f"algorithm: {name}" for name in ALGORITHMS)]
)
def test_the_schema_accepts_what_podrace_accepts_and_writes(text):
    assert_valid(text, to_yaml(read_by_podrace(text)))


@pytest.mark.parametrize("file", FILES, ids=lambda file: str(file.relative_to(ROOT)))
def test_the_schema_accepts_every_recipe_and_example(file):
    env = [target_layer("CartPole-v1")] if "recipes" in file.parts else []
    assert_valid(file.read_text("utf-8"), to_yaml(resolve([*env, target_layer(file)]).config))


@pytest.mark.parametrize("text", INVALID_CONFIGS.splitlines())
def test_the_schema_refuses_what_podrace_refuses(text):
    with pytest.raises(InputError):
        read_by_podrace(text)
    assert not any(map(VALIDATOR.is_valid, read_by_other_readers(text)))


def test_a_misspelling_of_any_key_of_a_stored_config_is_refused():
    data = yaml.safe_load(to_yaml(read_by_podrace("{algorithm: poca, ghosts: {}}")))
    sections = {name: value for name, value in data.items() if isinstance(value, dict)}
    for name, section in sections.items():
        for key, value in section.items():
            named = {"name": "poca"} if name == "algorithm" else {}
            assert VALIDATOR.is_valid({name: named | {key: value}})
            assert not VALIDATOR.is_valid({name: named | {key + "x": value}}), (name, key)
