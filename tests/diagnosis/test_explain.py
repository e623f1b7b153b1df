"""Verdicts and predictions, on spans whose right answers can be worked out on paper."""

import json
from itertools import pairwise
from pathlib import Path

import gymnasium
import pytest

import podrace
from podrace.cli import analysis
from podrace.config.layers import assignment_layers, python_layer
from podrace.config.resolve import resolve
from podrace.core.errors import InputError
from podrace.core.spaces import RoleSpec
from podrace.core.spans import Spans, by_thread
from podrace.diagnosis.cost_model import Layout, Machine, Workload
from podrace.diagnosis.explanation import NOTHING_HELPS, explain
from podrace.diagnosis.facts import NATIVE_VERSIONS, DeviceUse, RunFacts, facts_from_config
from podrace.diagnosis.profile import Profile
from podrace.envs.gym_conversion import convert_space
from podrace.nets.sizes import network_size
from tests.support import env_with, train
from tests.support.envs import box
from tests.support.games import game_with

ENVS = 8
LENGTH = 32
SPEC = RoleSpec(
    convert_space(box(4), "observation"), convert_space(gymnasium.spaces.Discrete(2), "action")
)


def thread(name, idle=(), queued=0.0, **wall):
    """Return spans that use the CPU all the time, except in waits and in the `idle` kinds."""
    cpu = {kind: 0.0 if kind in idle or kind.startswith("wait") else wall[kind] for kind in wall}
    return Spans(name, wall, cpu, raw=[], queued=queued, process_cpu=sum(cpu.values()))


def settings_layer(rollout=(), **settings):
    rollout = {"envs": ENVS, "length": LENGTH, "groups": 2} | dict(rollout)
    return python_layer("test", {"env": "mine:env", "rollout": rollout} | settings)


def make_facts(config, layout=("inline", 0), cpus=4, devices=1, size=16):
    work = Workload(
        instances=ENVS,
        groups=config.rollout.groups,
        envs=ENVS,
        length=LENGTH,
        rounds=100,
        lag=config.rollout.lag,
        step_cpu_s=0,
        step_wait_s=0,
        inference_flops=1e4,
        learning_flops=1e5,
        worker_bytes=10**7,
        observation_bytes=size,
    )
    return RunFacts(
        work=work,
        machine=Machine(cpus, spare_bytes=1e10),
        layout=Layout(*layout),
        placements=["inline", "central", "local"],
        devices=DeviceUse(
            actors_on_cpu=True, learners_on_cpu=True, learners=1, shared=True, available=devices
        ),
        first_round=1,
        first_step=0,
        **facts_from_config(config, {"a": SPEC}, {}, network_size),
    )


def explained(
    *threads, layout=("inline", 0), cpus=4, first=None, devices=1, size=16, facts=(), **settings
):
    """Explain 20 rounds with these spans, and check that each change's settings are valid."""
    layer = settings_layer(**settings)
    config = resolve([layer]).config
    profile = Profile(make_facts(config, layout, cpus, devices, size)._replace(**dict(facts)))
    for number in range(1, 21):
        spans = first if first and number == 1 else threads
        profile.add(by_thread(spans), {"env_steps": number * ENVS * LENGTH})
    result = explain(profile, [])
    for change in result["changes"]:
        flags = [value for flag, value in pairwise(change["flags"]) if flag == "--set"]
        assert resolve([layer, *assignment_layers(flags)]).config != config or not flags
    return result


def change_with(result, flag):
    return next(change for change in result["changes"] if flag in " ".join(change["flags"]))


@pytest.mark.parametrize("env", ["mine:env", "unity:"])
def test_a_simulators_facts_are_stored_under_its_own_key(env):
    facts = make_facts(resolve([settings_layer(env=env)]).config)
    stored = json.loads(json.dumps(facts.to_json()))
    assert "unity" in stored and "simulator" not in stored
    assert stored["unity"]["editor"] if env == "unity:" else stored["unity"] is None
    assert RunFacts.from_json(stored) == facts


@pytest.mark.parametrize("damage", [{"time_scale": "fast"}, {"behaviors": None}])
def test_damaged_facts_of_a_simulator_are_refused(damage):
    stored = make_facts(resolve([settings_layer(env="unity:")]).config).to_json()
    with pytest.raises(ValueError, match=next(iter(damage))):
        RunFacts.from_json(stored | {"unity": stored["unity"] | damage})


@pytest.mark.parametrize(
    ("gain", "width", "is_advised"), [(2, 2048, True), (2, 16, False), (1, 2048, False)]
)
def test_bfloat16_is_advised_only_where_it_speeds_up_much_of_the_time(gain, width, is_advised):
    result = explained(
        thread("main", env=0.001, learn=2.0),
        facts={"bfloat16_speedup": gain},
        network={"hidden": [width, width]},
    )
    speedups = [one["speedup"] for one in result["changes"] if "bfloat16" in one["what"]]
    assert len(speedups) == is_advised
    assert all(1.5 < speedup < gain for speedup in speedups)  # The optimiser gains nothing.


def test_a_simulators_advisor_words_the_verdict_and_adds_advice():
    result = explained(thread("main", ("env",), env=2.56, learn=0.01), env="unity:")
    assert result["verdict"].startswith("The Unity players limit the run")
    assert change_with(result, "env.kwargs.num_areas=4")["effect"] == "bound"


def test_a_busy_env_gets_as_many_workers_as_cores_and_a_waiting_one_gets_more():
    busy, waiting = (
        explained(thread("main", idle, env=2.56, inference=0.005, learn=0.01))
        for idle in ((), ("env",))
    )
    assert (busy["cause"], waiting["cause"]) == ("busy_env", "waiting_env")
    assert "10 ms a step" in busy["verdict"]
    for result, workers in ((busy, 4), (waiting, 8)):
        best = result["changes"][0]
        assert (best["flags"][:2], best["effect"]) == (["--workers", str(workers)], "moves_work")
        assert 0.8 * workers < best["speedup"] <= workers
    assert "16 cores" in [
        change["what"] for change in busy["changes"] if change["effect"] == "bound"
    ]


def test_on_one_core_nothing_helps_a_busy_env():
    result = explained(thread("main", env=2.56, inference=0.005, learn=0.01), cpus=1)
    assert result["verdict"].endswith(NOTHING_HELPS)
    assert {change["effect"] for change in result["changes"]} == {"bound"}


def test_a_wide_network_is_distinguished_from_small_minibatches():
    main = thread("main", env=0.05, inference=0.05, learn=0.9)
    wide = explained(main, network={"hidden": [512, 512]})
    small = explained(main, algorithm={"minibatch_size": 4})
    assert (wide["cause"], small["cause"]) == ("arithmetic", "small_minibatches")
    assert wide["changes"][0]["flags"] == ["--set", "network.hidden=[128,128]"]
    assert small["changes"][0]["flags"] == ["--set", "algorithm.minibatch_size=256"]
    assert "alters learning" in wide["verdict"]
    assert change_with(wide, "epochs=4")["speedup"] == pytest.approx(1 / 0.55, rel=0.05)
    gpu = next(change for change in wide["changes"] if "GPU" in change["what"])
    assert (gpu["effect"], gpu["speedup"]) == ("bound", pytest.approx(10))


def test_equal_acting_and_learning_could_overlap():
    result = explained(thread("main", ("learn",), env=0.001, inference=0.499, learn=0.5), cpus=1)
    assert result["cause"] == "balanced"
    assert 1.7 < change_with(result, "rollout.lag=1")["speedup"] <= 2


def test_no_worker_is_advised_where_no_core_is_free_for_it():
    def moves_work(cpus, queued=0.0):
        main = thread("main", env=0.8, inference=0.1, learn=0.1)
        main = main._replace(wall=main.wall | {"env": 0.8 + queued}, queued=queued)
        return [c for c in explained(main, cpus=cpus)["changes"] if c["effect"] == "moves_work"]

    assert "--workers" in moves_work(cpus=4)[0]["flags"]
    assert not moves_work(cpus=1)
    assert not moves_work(cpus=4, queued=1.0)


def test_a_straggler_is_named_and_first_ready_is_advised():
    workers = (
        thread(f"worker {i}", ("env",), env=s, inference=0.005, wait_weights=1.01 - s)
        for i, s in enumerate((0.25, 1.0))
    )
    result = explained(thread("main", wait_actors=1.005, learn=0.01), *workers, layout=("local", 2))
    assert result["cause"] == "straggler"
    assert "the envs of worker 1" in result["verdict"]
    assert change_with(result, "first_ready")["speedup"] == pytest.approx(2.5, rel=0.1)


def test_workers_that_queue_for_cores_are_too_many():
    main = thread("main", wait_actors=0.2, learn=0.01)
    actors = [
        thread(f"actor {i}", ("env",), env=0.02, transfer=0.1, inference=0.005) for i in range(2)
    ]
    workers = [
        thread(f"worker {i}", queued=0.01, env=0.001, transfer=0.02, wait_actions=0.19)
        for i in range(8)
    ]
    result = explained(main, *actors, *workers, layout=("central", 8), cpus=2)
    assert result["cause"] == "oversubscribed"
    assert (
        next(
            int(change["flags"][1])
            for change in result["changes"]
            if change["effect"] == "moves_work"
        )
        <= 2
    )


@pytest.mark.parametrize(("size", "cause"), [(16, "transfer"), (10**6, "large_observations")])
def test_slow_transfers_are_not_blamed_on_the_env(size, cause):
    main = thread("main", wait_actors=1.02, learn=0.01)
    actor = thread("actor 0", ("env", "transfer"), env=0.01, transfer=1.0, inference=0.01)
    worker = thread("worker 0", env=0.01, wait_actions=1.02)
    result = explained(main, actor, worker, layout=("central", 1), size=size, rollout={"groups": 1})
    assert (result["cause"], result["bottleneck"]) == (cause, "transfer")


def test_a_runner_that_waits_for_the_learners_device_is_given_its_own():
    main = thread("main", ("learn",), learn=0.5, wait_actors=0.5)
    alone, starved = (
        thread("actor 0", ("env", "inference"), env=0.49, inference=s) for s in (0.01, 0.51)
    )
    result = explained(main, starved, first=(main, alone), devices=2, rollout={"lag": 1})
    assert result["cause"] == "shared_device"
    assert change_with(result, "a0_l1")["speedup"] == pytest.approx(2, rel=0.05)


def test_a_users_own_recompiling_is_seen():
    def make():
        import jax

        sizes = iter(range(1, 10**6))

        def compile_again(reward):
            jax.jit(lambda x: x + 1)(jax.numpy.zeros(next(sizes)))
            return reward

        return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), compile_again)

    rollout = {"envs": 1, "groups": 1, "length": 2}
    result = podrace.explain(train(make, rollout=rollout, stop={"steps": 12}))
    assert "JAX keeps compiling" in " ".join([result["verdict"], *result["findings"]])


def test_the_command_explains_a_real_run_and_writes_its_trace(capsys):
    layout = {"workers": 2, "inference": "central"}
    run = train(env_with("Sleepy"), "run", layout=layout, stop={"steps": 1024})
    analysis.explain(run.path, as_json=True)
    result = json.loads(capsys.readouterr().out)
    assert result["bottleneck"] == run.summary["bottleneck"]
    assert result["time_s"] == pytest.approx(run.summary["time_s"], abs=1e-3)
    assert {"main", "actor 1", "worker 1"} <= result["threads"].keys()

    analysis.explain(run.path, trace=Path("trace.json"))
    opening = f"{result['learning']['text']}\n\n{result['verdict']}"
    assert capsys.readouterr().out.startswith(opening)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    for thread_id, name in names.items():
        spans = [event for event in events if event["ph"] == "X" and event["tid"] == thread_id]
        assert all(span["ts"] + span["dur"] <= later["ts"] for span, later in pairwise(spans))
        steps = [span for span in spans if span["name"] == "env" and span["args"]["round"] == 4]
        if name.startswith("worker"):
            assert len(steps) == 16
            assert min(step["dur"] for step in steps) >= 4 * 3000

    with pytest.raises(InputError, match="holds something else"):
        analysis.explain(run.path, trace=run.path / "config.yaml")


def test_each_role_has_a_time_for_learning_and_frozen_decisions():
    self_play = {"turn_steps": 256, "snapshot_every": 128}
    run = train(
        game_with("Duel", names=["cat", "mouse"]), self_play=self_play, stop={"steps": 1024}
    )
    roles = podrace.explain(run)["roles"]
    assert list(roles) == ["cat", "mouse"]
    assert all(role["learning_us"] > 0 and role["frozen_us"] > 0 for role in roles.values())


def test_every_native_version_exists():
    import envpool

    from podrace.envs.jax_envs.registry import BUILT_IN_ENVS

    known = {"envpool": envpool.list_all_envs(), "jax": BUILT_IN_ENVS}
    assert all(env in known[kind] and gymnasium.spec(env) for env, kind in NATIVE_VERSIONS.items())


def test_sac_is_suggested_where_a_slow_env_dominates_and_has_advice_of_its_own():
    def suggestions(*threads, **settings):
        return [text for text in explained(*threads, **settings)["findings"] if "SAC" in text]

    slow = thread("main", env=2.0, learn=0.01)
    assert "updates_per_transition=1 " in suggestions(slow)[0]
    assert not suggestions(slow, algorithm="sac")
    assert not suggestions(thread("main", env=0.002, learn=0.0005))
    assert not suggestions(thread("main", env=0.5, learn=2.0))

    learning = explained(thread("main", env=0.01, learn=2.0), algorithm="sac")
    assert change_with(learning, "updates_per_transition=0.5")["speedup"] == pytest.approx(2, 0.05)
    assert not any("minibatch" in str(change["flags"]) for change in learning["changes"])
    assert not any("gradient noise" in text for text in learning["findings"])


@pytest.mark.parametrize(("acting_s", "limit"), [(0.2, "learner"), (1.0, "inference")])
def test_under_lag_learning_is_the_limit_unless_the_rollout_takes_longer(acting_s, limit):
    main = thread("main", learn=0.6, wait_actors=0.2, log=0.2)
    actor = thread("actor 0", inference=acting_s, wait_weights=1 - acting_s)
    assert explained(main, actor, rollout={"lag": 1})["bottleneck"] == limit
