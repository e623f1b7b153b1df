"""The JSON Schema is held against podrace's own reader, through the jsonschema library."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from podrace.config import yaml_reader
from podrace.config.algorithms import BUILT_IN
from podrace.config.json_schema import json_schema
from podrace.config.layers import target_layer
from podrace.config.resolve import resolve
from podrace.config.validation import validate
from podrace.config.values import Plain, untyped
from podrace.config.yaml_writer import to_yaml
from podrace.core.errors import InputError
from podrace.fmu.options import FmuOptions, is_fmu
from podrace.unity.options import UnityOptions
from tests.support import ROOT

VALIDATOR = jsonschema.Draft7Validator(json.loads(json.dumps(json_schema(), allow_nan=False)))
FILES = [
    *sorted(ROOT.glob("src/podrace/config/recipes/**/*.yaml")),
    *sorted(ROOT.glob("examples/**/*.yaml")),
    *sorted(ROOT.glob("standin/configs/*.yaml")),
]
OWN = """\
from podrace.config.algorithms import AlgorithmConfig
class Mine:
    class Settings(AlgorithmConfig):
        patience: int = 1
"""
GOOD = """\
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
BAD = """\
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
    """As editors read it, with no yes, no, on or off, and no underscores in numbers."""
    if isinstance(value, dict):
        return {str(key): as_yaml_1_2(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_yaml_1_2(item) for item in value]
    if isinstance(value, Plain) and ("_" in value or value in ("yes", "no", "on", "off")):
        return str(value)
    return untyped(value)


def readings(text):
    return yaml.safe_load(text), as_yaml_1_2(yaml_reader.read_text(text, "the text").data)


def read_by_podrace(text):
    Path("own.py").write_text(OWN)
    Path("run.yaml").write_text(text)
    resolved = resolve([target_layer("CartPole-v1"), target_layer("run.yaml")], use_recipe=False)
    if (env := resolved.config.env).is_unity or is_fmu(env.id):
        validate(UnityOptions if env.is_unity else FmuOptions, env.kwargs, resolved.layers)
    return resolved.config


def test_it_is_a_schema_that_describes_every_key():
    VALIDATOR.check_schema(schema := VALIDATOR.schema)
    forms = [it.get("anyOf", [it])[0] for it in (schema, *schema["definitions"].values())]
    keys = [item for form in forms for item in form.get("properties", {}).items()]
    assert len(keys) > 250
    assert not [key for key, it in keys if not it["description"]], "add a docstring under each"


def assert_valid(*texts):
    for text in texts:
        for data in readings(text):
            VALIDATOR.validate(data)


@pytest.mark.parametrize("text", [*GOOD.splitlines(), *(f"algorithm: {it}" for it in BUILT_IN)])
def test_it_takes_what_podrace_takes_and_what_podrace_writes(text):
    assert_valid(text, to_yaml(read_by_podrace(text)))


@pytest.mark.parametrize("file", FILES, ids=lambda file: str(file.relative_to(ROOT)))
def test_it_takes_every_recipe_and_example(file):
    env = [target_layer("CartPole-v1")] * ("recipes" in file.parts)
    assert_valid(file.read_text("utf-8"), to_yaml(resolve([*env, target_layer(file)]).config))


@pytest.mark.parametrize("text", BAD.splitlines())
def test_it_refuses_what_podrace_refuses(text):
    with pytest.raises(InputError):
        read_by_podrace(text)
    assert not any(map(VALIDATOR.is_valid, readings(text)))


def test_a_misspelling_of_any_key_of_a_whole_config_is_refused():
    whole = yaml.safe_load(to_yaml(read_by_podrace("{algorithm: poca, ghosts: {}}")))
    sections = {name: it for name, it in whole.items() if isinstance(it, dict)}
    for name, section in sections.items():
        for key, value in section.items():
            named = {"name": "poca"} if name == "algorithm" else {}
            assert VALIDATOR.is_valid({name: named | {key: value}})
            assert not VALIDATOR.is_valid({name: named | {key + "x": value}}), (name, key)
