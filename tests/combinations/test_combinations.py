"""Features work together, or are refused before training. `-m long` runs the whole array."""

import html
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import podrace
from tests.combinations.cases import ON_DEVICE, QUICK, REFUSALS, WORKING, label
from tests.combinations.envs import EPISODE, SHORT_EPISODE, Task, leaves
from tests.support import exports

# Gymnasium warns as it checks a NumPy scalar against a Box with no axes.
pytestmark = pytest.mark.filterwarnings("ignore:.*Casting input x")

ENVS = 4
LENGTH = 6
ROUNDS = 6
ROUND = ENVS * LENGTH
RUN_STEPS = ROUNDS * ROUND
"""The env steps of a run, and those that a resume adds. They are whole episodes."""

REPLAY_LEARNERS = "sac", "fast_sac", "dqn"
CRITIC_ONLY = {"nested": "body.arm", "multi": "1", "goals": "speed"}

AGENT_KWARGS = {
    "team": {"agents": ["agent_0", "agent_1"]},
    "self_play": {"agents": ["red_0", "red_1", "blue_0", "blue_1"]},
    "turns": {"agents": ["hider_0", "seeker_0"], "alternate": True},
}
TEAM_DECISIONS = EPISODE + SHORT_EPISODE
EACH_EPISODE = {
    "alone": (1, EPISODE, EPISODE),
    "team": (2, TEAM_DECISIONS, TEAM_DECISIONS),
    "self_play": (4, TEAM_DECISIONS, 2 * TEAM_DECISIONS - 0.01),
    "turns": (2, EPISODE / 4, EPISODE / 2),
}
"""An episode's agents, and the fewest and most transitions that they learn from, on average."""


def constant_learning_rate(value):
    return {"learning_rate": {"start": value, "end": value}}


def placement_of(row):
    return "compiled" if row in ON_DEVICE else row["placement"]


def env_of(row):
    kwargs = {"spaces": row["spaces"]}
    if row["agents"] != "alone":
        env_class = "envs:MultiAgent"
        kwargs |= AGENT_KWARGS[row["agents"]]
    elif placement_of(row) == "compiled":
        env_class = "in_jax:SingleAgent"
    else:
        env_class = "envs:SingleAgent"
    return {"id": f"tests.combinations.{env_class}", "kwargs": kwargs}


def algorithm_of(row):
    name = row["algorithm"]
    algorithm = {"name": name, **constant_learning_rate(1e-2)}
    algorithm["held_noise_steps"] = 4 if row["held_noise"] == "yes" else 1
    if name == "dqn":
        algorithm["epsilon"] = {"start": 1, "end": 0.5, "steps": RUN_STEPS}
    if name == "sac" and row["held_noise"] == "yes":
        algorithm |= {"n_step": 2, "hindsight": "auto"}
    if name in REPLAY_LEARNERS:
        algorithm |= {"warmup": 8, "replay_size": 100, "updates_per_transition": 0.25}
        algorithm |= {"minibatch_size": 8, "save_replay": row not in ON_DEVICE}
    elif row not in ON_DEVICE:
        algorithm["batch_size"] = 8 if row["agents"] == "turns" else 16
    if name in ("ppo", "mappo", "poca"):
        algorithm |= {"minibatch_size": 8, "epochs": 2}
    if row["signal"] != "no":
        algorithm[row["signal"]] = {"network": {"hidden": [8]}}
    return algorithm


def network_of(row):
    network = {"hidden": [8], "shared_critic": row["network"] == "shared"}
    if row["network"] == "custom":
        network["custom"] = "tests.combinations.in_jax:Flat"
    if row["network"] == "critic_only":
        network["critic_only"] = CRITIC_ONLY.get(row["spaces"], "0")
    if row["memory"] != "no":
        network |= {"memory": row["memory"], "memory_size": 4, "sequence_length": 4}
    return network


def layout_of(row):
    placement = placement_of(row)
    layout = {"workers": int(placement in ("central", "local")), "devices": row["devices"]}
    layout |= {"start_timeout_s": 900, "step_timeout_s": 900}
    if placement != "inline":
        layout["inference"] = placement
    return layout


def settings_of(row):
    settings = {
        "algorithm": algorithm_of(row),
        "network": network_of(row),
        "rollout": {"envs": ENVS, "length": LENGTH, "groups": 2, "lag": int(row["lag"])},
        "layout": layout_of(row),
        "stop": {"steps": RUN_STEPS},
        "faults": {"max_restarts": 0},
        "checkpoint": {"every_steps": ROUND, "keep": 2 * ROUNDS},
        "metrics": {"report": False, "tensorboard": False},
        "eval": {"every_steps": RUN_STEPS // 2 if row["eval"] == "yes" else None, "episodes": 2},
    }
    if has_opponents(row):
        settings["self_play"] = {"opponents": "uniform", "snapshot_every": ROUND, "streak": 1}
        settings["eval"]["against"] = "random"
    if row["agents"] == "self_play":
        settings["roles"] = {"player": {"agents": "*"}}
        settings["teams"] = {"red": "red_*", "blue": "blue_*"}
    if row["agents"] == "turns":
        settings["self_play"] |= {"turn_steps": ROUND // 4, "latest_share": 0.9}
    return settings


def has_opponents(row):
    return row["agents"] in ("self_play", "turns")


def train(row):
    return podrace.train(env_of(row), run_dir="run", quiet=True, **settings_of(row))


def checkpoint_arrays(run, steps):
    return safetensors.numpy.load_file(run.path / "checkpoints" / f"step-{steps:012d}.safetensors")


def movement(run, start, end):
    """Return how far each of the actors' arrays moved between two checkpoints."""
    before, after = checkpoint_arrays(run, start), checkpoint_arrays(run, end)
    assert before.keys() == after.keys()
    assert [name for name, array in after.items() if not np.isfinite(array).all()] == []
    actors = [
        name
        for name, array in after.items()
        if "/weights/acting.actor." in name and array.size and not name.endswith("epsilon")
    ]
    assert actors
    return {name: np.abs(after[name] - before[name]).max() for name in actors}


def check_counts(run, row, steps):
    summary, metrics = run.summary, run.metrics
    assert (summary["status"], summary["env_steps"], summary["restarts"]) == ("finished", steps, 0)
    assert summary["layout"]["placement"] == placement_of(row)
    assert summary["layout"]["on_device"] == (row in ON_DEVICE)
    assert [line["env_steps"] for line in metrics] == [*range(ROUND, steps + 1, ROUND)]
    assert {name for line in metrics for name, value in line.items() if value is None} == set()

    agents, fewest, most = EACH_EPISODE[row["agents"]]
    matches = steps // EPISODE
    roles = summary["roles"].values()
    transitions, episodes = (
        sum(role[key] for role in roles) for key in ("transitions", "episodes")
    )
    assert fewest * matches <= transitions <= most * matches
    assert episodes == len(run.episodes)
    assert episodes < agents * matches if has_opponents(row) else episodes == agents * matches
    lengths = {"alone": {EPISODE}, "turns": {EPISODE // 2}}.get(
        row["agents"], {EPISODE, SHORT_EPISODE}
    )
    assert {episode["length"] for episode in run.episodes} == lengths
    if row["agents"] != "turns":  # There a transition may stay open past a round's end.
        assert max(map(int, summary["lag_counts"])) == int(row["lag"])

    updates = [line["learn/updates"] for line in metrics if "learn/updates" in line]
    assert len(updates) > 1 and updates == sorted(set(updates))
    if row["signal"] != "no":
        assert max(line.get(f"learn/{row['signal']}_reward", 0) for line in metrics) > 0
    if row["spaces"] == "goals" and row["algorithm"] in ("fast_sac", "dqn"):
        assert any("learn/goal_reward_mismatch" in line for line in metrics)
    evaluated = [line["env_steps"] for line in metrics if "eval/mean_return" in line]
    if row["eval"] == "yes":
        assert evaluated == [*range(RUN_STEPS // 2, steps + 1, RUN_STEPS // 2)]
    else:
        assert evaluated == []
    if has_opponents(row):
        assert sum(payoff["matches"] for payoff in run.league["payoffs"]) == matches
        assert len(run.league["pool"]) > 2


def check_resume(run, row, learned):
    """At a thousandth of the rate, the weights must stay near those that were saved."""
    history = run.metrics
    pool = (run.league or {}).get("pool", [])
    podrace.resume(
        run, quiet=True, algorithm=constant_learning_rate(1e-5), stop={"steps": 2 * RUN_STEPS}
    )

    check_counts(run, row, 2 * RUN_STEPS)
    assert run.metrics[:ROUNDS] == history
    assert set(pool) <= set((run.league or {}).get("pool", []))
    moved = movement(run, RUN_STEPS, 2 * RUN_STEPS)
    assert 0 < max(moved.values()) < max(learned.values()) / 10
    before, after = checkpoint_arrays(run, RUN_STEPS), checkpoint_arrays(run, RUN_STEPS + ROUND)
    counters = [
        name for name, array in before.items() if array.dtype.kind == "i" and not array.ndim
    ]
    assert counters and [name for name in counters if after[name] < before[name]] == []
    if algorithm_of(row).get("save_replay"):
        replay_sizes = [
            line["learn/replay_size"] for line in run.metrics if "learn/replay_size" in line
        ]
        assert replay_sizes == sorted(replay_sizes)


def play(policy, task, deterministic):
    """Return the action in each state, as if they were one episode."""
    actions = []
    memory = policy.initial_state() if policy.recurrent else None
    for obs in task.observations:
        action = policy.act(obs, deterministic, state=memory)
        action, memory = action if policy.recurrent else (action, None)
        actions.append(action)
    assert [action for state, action in enumerate(actions) if not task.allows(state, action)] == []
    return actions


def check_model(file, task, policy, actions, critic_only):
    model = exports.session(file.read_bytes())
    memory = {"state": policy.initial_state(1)} if policy.recurrent else {}
    for obs, action in zip(task.observations, actions, strict=True):
        feeds = {name: np.asarray(array)[None] for name, array in leaves(obs, "obs").items()}
        if task.masked:
            feeds["action_mask"] = feeds.pop("obs.action_mask").astype(bool)
        if critic_only:
            feeds = {name: feeds[name] for name in feeds if f"obs.{critic_only}" not in name}
        outputs = exports.run(model, feeds | memory)
        memory = memory and {"state": outputs["next_state"]}
        for name, expected in leaves(action, "action").items():
            np.testing.assert_allclose(outputs[name][0], expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, marks=() if row in QUICK else pytest.mark.long)
        for row in WORKING + ON_DEVICE
    ],
    ids=label,
)
def test_features_work_together(row, monkeypatch):
    monkeypatch.setattr("podrace.planning.on_device._MOST_ROUNDS", 2)  # One call is all warm-up.
    run = train(row)
    task = Task(row["spaces"])

    check_counts(run, row, RUN_STEPS)
    learned = movement(run, ROUND, RUN_STEPS)
    assert [name for name, distance in learned.items() if not distance] == []
    if row["resume"] == "yes":
        check_resume(run, row, learned)

    files = podrace.export_onnx(run) if row["export"] == "yes" else None
    for role in run.summary["roles"]:
        policy = podrace.load(run, role=role)
        policy.seed(0)
        play(policy, task, deterministic=False)
        actions = play(policy, task, deterministic=True)
        if files is not None:
            check_model(files[role], task, policy, actions, network_of(row).get("critic_only"))

    explanation = podrace.explain(run)
    assert explanation["cause"] and explanation["layout"].startswith(placement_of(row))
    assert sum(explanation["time_shares"].values()) == pytest.approx(1, abs=0.01)
    page = html.unescape(podrace.write_report(run).read_text("utf-8"))
    assert page.count(explanation["verdict"])


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        pytest.param(row, why, id=label(row), marks=pytest.mark.long)
        if row["placement"] in ("central", "local")
        else pytest.param(row, why, id=label(row))
        for row, why in REFUSALS
    ],
)
def test_an_unsupported_pair_is_refused_before_training(row, reason):
    with pytest.raises(podrace.InputError, match=reason):
        train(row)

    assert not Path("run").exists()
