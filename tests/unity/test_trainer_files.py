"""The translation of ML-Agents' trainer files into podrace's settings."""

import codecs
from pathlib import Path

import pytest

import podrace
from podrace.config.layers import assignment_layers, file_layer
from podrace.config.resolve import resolve
from podrace.config.yaml_writer import to_yaml
from podrace.core.steps import Sampler
from tests.support import SHARED
from tests.support.unity import learn

FILE = """\
default_settings:
  trainer_type: ppo
  max_steps: 5.0e5  # Größe
  hyperparameters: {learning_rate: 1e-4, learning_rate_schedule: constant, epsilon: 0.3}
  self_play: {save_steps: 100}
behaviors:
  Walker:
    hyperparameters: {batch_size: 32, buffer_size: 640, learning_rate_schedule: linear}
    network_settings:
      hidden_units: 48
      num_layers: 0
      memory: {memory_size: 16, sequence_length: 8}
    self_play: {save_steps: 7}
  1e5:
    trainer_type: poca
    self_play: null
environment_parameters:
  mass: {sampler_type: gaussian, sampler_parameters: {mean: 2, seed: 5}}
  height:
    curriculum:
      - name: Low
        value: 1
        completion_criteria: {behavior: Walker, threshold: 0.5, min_lesson_length: 9}
      - name: High
        value: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[1, 2], [4, 5]]}}
env_settings: {num_envs: 3, env_args: [--level, 2]}
engine_settings: {time_scale: 5}
"""


def read(text, *assignments):
    Path("trainer.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return resolve([file_layer(Path("trainer.yaml")), *assignment_layers(assignments)]).config


def test_each_setting_keeps_its_meaning():
    config = read(FILE)
    walker, network = config.algorithm_of("Walker"), config.network_of("Walker")
    assert (walker.batch_size, walker.minibatch_size, walker.max_transitions) == (640, 32, 500_000)
    assert walker.learning_rate.at(1, 2) == pytest.approx(0.5e-4)
    assert config.algorithm_of("Unlisted").learning_rate.at(1, 2) == 1e-4
    assert (network.hidden, network.state_size, network.sequence_length) == ((48,), 16, 8)
    assert (config.algorithm_of("1e5").name, config.network_of("1e5").hidden) == (
        "poca",
        (128, 128),
    )
    assert (config.rollout.envs, config.stop.steps, config.only_listed_roles) == (3, None, False)
    assert config.env.kwargs == {"time_scale": 5, "args": ["--level", "2"]}
    assert config.parameters["mass"].lessons[0].value.sampler == Sampler("normal", (2, 1), 5)
    low, high = config.parameters["height"].lessons
    assert (low.role, low.threshold, low.episodes, low.smoothing) == ("Walker", 0.5, 9, True)
    assert high.value.sampler == Sampler("ranges", (1, 2, 4, 5))


def test_what_the_default_block_derives_is_not_derived_again():
    config = read(FILE)
    assert config.algorithm_of("Walker").clip_range.at(1, 1) == 0.3
    assert (config.ghosts_of("Walker").save_steps, config.ghosts_of("Walker").turn_steps) == (
        7,
        500,
    )
    assert config.ghosts_of("1e5") is None and config.ghosts_of("Unlisted").save_steps == 100


def test_sac_reward_signals_and_cloning_keep_their_meaning():
    algorithm = read("""\
behaviors:
  A:
    trainer_type: sac
    hyperparameters: {buffer_size: 900, steps_per_update: 4, reward_signal_steps_per_update: 10}
    reward_signals:
      gail: {demo_path: expert.demo, encoding_size: 32}
      rnd: {strength: 0.5}
    behavioral_cloning: {demo_path: expert.demo, strength: 0.5, steps: 100}
""").algorithm
    assert (algorithm.name, algorithm.replay_size, algorithm.reward_scale) == ("sac", 900, 0)
    assert algorithm.updates_per_transition == 0.25
    assert algorithm.signal_updates_per_transition == 0.1
    assert algorithm.gail.demos == algorithm.cloning.demos == str(Path("expert.demo").absolute())
    assert (algorithm.gail.network.hidden, algorithm.gail.two_sided_penalty) == ((32, 32), True)
    assert (algorithm.rnd.strength, algorithm.rnd.learning_rate) == (0.5, 1e-4)
    assert algorithm.curiosity is None
    assert algorithm.cloning.strength.at(50, 1000) == 0.25


def test_a_linear_schedule_ends_at_its_floor():
    algorithm = read("behaviors: {A: {hyperparameters: {epsilon: 0.05}}}").algorithm
    schedules = algorithm.learning_rate, algorithm.entropy_coef, algorithm.clip_range
    assert [schedule.at(9, 9) for schedule in schedules] == pytest.approx(
        [1e-10, 1e-5, 0.1], rel=1e-3
    )


def test_set_takes_the_keys_of_either_trainer_and_the_stored_config_is_the_same():
    config = read(FILE, "behaviors.Walker.hyperparameters.num_epoch=9", "algorithm.gamma=0.5")
    assert [config.algorithm_of(role).epochs for role in ("Walker", "1e5")] == [9, 3]
    assert [config.algorithm_of(role).gamma for role in ("Walker", "1e5")] == [0.5, 0.5]
    assert to_yaml(read(to_yaml(config))) == to_yaml(config)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + FILE.replace("\n", "\r\n").encode(),
        FILE.replace("\n", "\r\n").encode("utf-16"),
        FILE.encode("cp1252"),
    ],
    ids=["bom", "utf-16", "cp1252"],
)
def test_a_file_from_a_windows_editor_is_the_same_run(saved):
    assert read(saved) == read(FILE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  Walker:", "\tWalker:", "line 7: YAML does not allow a tab"),
        (
            "batch_size",
            "batchsize",
            "line 8: .*hyperparameters.batchsize'. Did you mean 'batch_size'",
        ),
        ("5.0e5", "0.5", "line 3: default_settings.max_steps must be a whole number"),
        ("behaviors:", "behaviours:", "line 6: .* Did you mean 'behaviors'"),
        ("type: poca", "type: dqn", "line 15: behaviors.1e5.trainer_type must be 'ppo', 'poca'"),
        (
            "num_layers: 0",
            "deterministic: true",
            "line 11: .*deterministic is only for --inference",
        ),
        ("memory_size: 16", "memory_size: 15", "line 12: .* has to be even"),
        ("sequence_length: 8", "sequence_length: 33", "line 12: .* cannot be above batch_size"),
        ("mean: 2", "low: 2", "line 18: there is no setting .*sampler_parameters.low"),
        ("completion_criteria", "#", "line 21: lesson 'Low' .* needs completion_criteria"),
        ("[1, 2]", "[2, 1]", "line 19: .* a range's lower bound comes first"),
    ],
)
def test_a_mistake_is_reported_with_its_line(old, new, message):
    with pytest.raises(podrace.InputError, match=message):
        read(FILE.replace(old, new, 1))


def test_a_key_that_ml_agents_ignores_gets_a_warning():
    with pytest.warns(UserWarning, match="line 10: .*hiden_units is no setting.*'hidden_units'"):
        assert read(FILE.replace("hidden_units", "hiden_units")).network_of("Walker").hidden == (
            128,
        )


@pytest.mark.skipif(not SHARED.is_dir(), reason="Unity's example files are not available")
@pytest.mark.filterwarnings("error")
def test_all_of_unitys_examples_are_read():
    files = sorted(SHARED.glob("mlagents/configs/*/*.yaml"))
    assert len(files) == 39
    for file in files:
        assert resolve([file_layer(file)]).config.roles, file


def test_a_key_for_every_role_reaches_those_that_differ_in_the_file():
    config = read(FILE, "algorithm.minibatch_size=16")
    assert [config.algorithm_of(role).minibatch_size for role in ("Walker", "1e5")] == [16, 16]


def test_ml_agents_keys_are_refused_where_they_would_replace_settings_or_be_dropped():
    with pytest.raises(podrace.InputError, match="apply only to an ML-Agents file"):
        read(to_yaml(read(FILE)), "behaviors.Walker.max_steps=9")
    with pytest.raises(podrace.InputError, match="initialize_from is only for podrace-learn"):
        read(FILE, "checkpoint_settings.initialize_from=first")


def test_a_boolean_is_one_or_zero_wherever_a_number_is_wanted():
    template = """\
behaviors:
  A:
    trainer_type: ppo
    hyperparameters: {beta: NO, num_epoch: YES}
    reward_signals: {extrinsic: {strength: YES}}
    self_play: {team_change: YES}
environment_parameters:
  walls: YES
  mass: {sampler_type: uniform, sampler_parameters: {min_value: NO, max_value: YES}}
  gaps: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[NO, YES]]}}
  door:
    curriculum:
      - {name: shut, value: NO, completion_criteria: {behavior: A, threshold: YES}}
      - {name: open, value: YES}
engine_settings: {time_scale: YES}
"""
    numbers = read(template.replace("YES", "1").replace("NO", "0"))
    assert numbers.parameters["walls"].lessons[0].value.sampler == Sampler("constant", (1.0,))
    for yes, no in [("true", "false"), ("Yes", "No"), ("on", "off")]:
        assert read(template.replace("YES", yes).replace("NO", no)) == numbers
    with pytest.raises(podrace.InputError, match="must be a number"):
        read("environment_parameters: {walls: 'true'}")


@pytest.mark.parametrize(("text", "expected"), [("2", True), ("0.0", False), ("null", False)])
def test_a_number_or_nothing_is_a_switch_by_its_truth(text, expected):
    config = read(f"behaviors: {{A: {{network_settings: {{normalize: {text}}}}}}}")
    assert config.network.normalize_observations is expected


def test_a_fraction_is_cut_off_a_whole_number():
    config = read(
        "behaviors: {A: {max_steps: 1234.5678e2, time_horizon: 1.0e+2, "
        "hyperparameters: {batch_size: 64.9}}}"
    )
    algorithm = config.algorithm
    assert (algorithm.max_transitions, algorithm.horizon) == (123_456, 100)
    assert algorithm.minibatch_size == 64


ENDLESS = """\
default_settings:
  max_steps: HUGE
  time_horizon: HUGE
  summary_freq: HUGE
  checkpoint_interval: HUGE
  keep_checkpoints: HUGE
  self_play: {save_steps: HUGE, swap_steps: HUGE}
behaviors:
  A:
    behavioral_cloning: {demo_path: a.demo, steps: HUGE, samples_per_update: HUGE}
env_settings: {max_lifetime_restarts: HUGE, restarts_rate_limit_n: HUGE}
"""


@pytest.mark.parametrize("huge", ["1e20", "1.0e+300", "9" * 30])
def test_a_count_that_no_run_reaches_means_never(huge):
    config = read(ENDLESS.replace("HUGE", huge))
    assert config.algorithm_of("A").max_transitions == config.ghosts_of("A").swap_steps == 2**53
    assert config.env.kwargs["max_lifetime_restarts"] == 2**31 - 1
    assert to_yaml(read(to_yaml(config))) == to_yaml(config)


def test_a_size_that_is_too_large_is_told_its_limit():
    with pytest.raises(podrace.InputError, match=r"buffer_size must be .* from 2 to 2,147,483,647"):
        read("behaviors: {A: {hyperparameters: {buffer_size: 1e20}}}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "default: {trainer: sac, buffer_size: 9}",
            r"line 1: .* before ML-Agents 0\.17 .*behaviors:",
        ),
        ("Walker: {max_steps: 9}", r"before ML-Agents 0\.17"),
        ("Walker: {trainer_type: ppo}", "'Walker' looks like a behavior"),
        ("default_setting: {max_steps: 9}", "Did you mean 'default_settings'"),
        ("behaviors: {A: }\nparameter_randomization: {}", "line 2: .*environment_parameters:"),
    ],
)
def test_a_file_in_an_old_format_is_named_as_one(text, message):
    Path("trainer.yaml").write_text(text)
    with pytest.raises(podrace.InputError, match=message):
        learn("trainer.yaml")
