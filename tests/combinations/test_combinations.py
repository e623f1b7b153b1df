"""Features work together, or are refused before training. `-m long` runs the whole array."""

import html
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import podrace
from tests.combinations.cases import QUICK, REFUSALS, WORKING, label
from tests.combinations.envs import EPISODE, SHORT_LIFE, Task, parts
from tests.support import exports

# Gymnasium warns as it checks a NumPy scalar against a Box with no axes.
pytestmark = pytest.mark.filterwarnings("ignore:.*Casting input x")

ENVS, LENGTH, ROUNDS = 4, 6, 6
ROUND = ENVS * LENGTH
LIFE = ROUNDS * ROUND
"""The env steps of a run, and those that a resume adds. They are whole episodes."""

CASTS = {
    "team": {"agents": ["agent_0", "agent_1"]},
    "self_play": {"agents": ["red_0", "red_1", "blue_0", "blue_1"]},
    "turns": {"agents": ["hider_0", "seeker_0"], "alternate": True},
}
TEAM_DECISIONS = EPISODE + SHORT_LIFE
EACH_EPISODE = {
    "alone": (1, EPISODE, EPISODE),
    "team": (2, TEAM_DECISIONS, TEAM_DECISIONS),
    "self_play": (4, TEAM_DECISIONS, 2 * TEAM_DECISIONS - 0.01),
    "turns": (2, EPISODE / 4, EPISODE / 2),
}
"""Its agents, and the fewest and the most transitions that they learn from, on average."""


def rate(value):
    return {"learning_rate": {"start": value, "end": value}}


def env_of(row):
    if row["agents"] != "alone":
        kind, cast = "envs:Several", CASTS[row["agents"]]
    else:
        kind, cast = "in_jax:Alone" if row["placement"] == "compiled" else "envs:Alone", {}
    return {"id": f"tests.combinations.{kind}", "kwargs": {"spaces": row["spaces"], **cast}}


def settings_of(row):
    name, placement = row["algorithm"], row["placement"]
    algorithm = {"name": name, **rate(1e-2)}
    if name == "sac":
        algorithm |= {"warmup": 8, "replay_size": 100, "updates_per_transition": 0.25}
        algorithm |= {"minibatch_size": 8, "save_replay": True}
    else:
        algorithm["batch_size"] = 16
    if name in ("ppo", "mappo", "poca"):
        algorithm |= {"minibatch_size": 8, "epochs": 2}
    if row["signal"] != "no":
        algorithm[row["signal"]] = {"network": {"hidden": [8]}}
    network = {"hidden": [8], "shared_critic": row["network"] == "shared"}
    if row["network"] == "custom":
        network["custom"] = "tests.combinations.in_jax:Flat"
    if row["memory"] != "no":
        network |= {"memory": row["memory"], "memory_size": 4, "sequence_length": 4}
    layout = {"workers": int(placement in ("central", "local")), "devices": row["devices"]}
    layout |= {"start_timeout_s": 900, "step_timeout_s": 900}
    settings = {
        "algorithm": algorithm,
        "network": network,
        "rollout": {"envs": ENVS, "length": LENGTH, "groups": 2, "lag": int(row["lag"])},
        "layout": layout | ({} if placement == "inline" else {"inference": placement}),
        "stop": {"steps": LIFE},
        "faults": {"max_restarts": 0},
        "checkpoint": {"every_steps": ROUND, "keep": 2 * ROUNDS},
        "metrics": {"report": False, "tensorboard": False},
        "eval": {"every_steps": LIFE // 2 if row["eval"] == "yes" else None, "episodes": 2},
    }
    if is_rivalry(row):
        settings["self_play"] = {"opponents": "uniform", "snapshot_every": ROUND, "streak": 1}
        settings["eval"]["against"] = "random"
    if row["agents"] == "self_play":
        settings["roles"] = {"player": {"agents": "*"}}
        settings["teams"] = {"red": "red_*", "blue": "blue_*"}
    if row["agents"] == "turns":
        settings["self_play"] |= {"turn_steps": ROUND // 4, "latest_share": 0.9}
        settings["algorithm"] |= {} if name == "sac" else {"batch_size": 8}
    return settings


def is_rivalry(row):
    return row["agents"] in ("self_play", "turns")


def train(row):
    return podrace.train(env_of(row), run_dir="run", quiet=True, **settings_of(row))


def saved(run, steps):
    return safetensors.numpy.load_file(run.path / "checkpoints" / f"step-{steps:012d}.safetensors")


def movement(run, start, end):
    """Return how far each of the actors' arrays moved between two checkpoints."""
    before, after = saved(run, start), saved(run, end)
    assert before.keys() == after.keys()
    assert [name for name, it in after.items() if not np.isfinite(it).all()] == []
    actors = [name for name, it in after.items() if "/weights/acting.actor." in name and it.size]
    assert actors
    return {name: np.abs(after[name] - before[name]).max() for name in actors}


def check_counts(run, row, steps):
    summary, metrics = run.summary, run.metrics
    assert (summary["status"], summary["env_steps"], summary["restarts"]) == ("finished", steps, 0)
    assert summary["layout"]["placement"] == row["placement"]
    assert [it["env_steps"] for it in metrics] == [*range(ROUND, steps + 1, ROUND)]
    assert {name for it in metrics for name, value in it.items() if value is None} == set()

    (agents, fewest, most), matches = EACH_EPISODE[row["agents"]], steps // EPISODE
    roles = summary["roles"].values()
    transitions, episodes = (sum(it[key] for it in roles) for key in ("transitions", "episodes"))
    assert fewest * matches <= transitions <= most * matches
    assert episodes == len(run.episodes)
    assert episodes < agents * matches if is_rivalry(row) else episodes == agents * matches
    lengths = {"alone": {EPISODE}, "turns": {EPISODE // 2}}.get(
        row["agents"], {EPISODE, SHORT_LIFE}
    )
    assert {it["length"] for it in run.episodes} == lengths
    if row["agents"] != "turns":  # There a transition may stay open past a round's end.
        assert max(map(int, summary["lag_counts"])) == int(row["lag"])

    updates = [it["learn/updates"] for it in metrics if "learn/updates" in it]
    assert len(updates) > 1 and updates == sorted(set(updates))
    if row["signal"] != "no":
        assert max(it.get(f"learn/{row['signal']}_reward", 0) for it in metrics) > 0
    evaluated = [it["env_steps"] for it in metrics if "eval/mean_return" in it]
    assert evaluated == [*range(LIFE // 2, steps + 1, LIFE // 2)] * (row["eval"] == "yes")
    if is_rivalry(row):
        assert sum(it["matches"] for it in run.league["payoffs"]) == matches
        assert len(run.league["pool"]) > 2


def check_resume(run, row, learned):
    """At a thousandth of the rate, the weights must stay near those that were saved."""
    history, pool = run.metrics, (run.league or {}).get("pool", [])
    podrace.resume(run, quiet=True, algorithm=rate(1e-5), stop={"steps": 2 * LIFE})

    check_counts(run, row, 2 * LIFE)
    assert run.metrics[:ROUNDS] == history
    assert set(pool) <= set((run.league or {}).get("pool", []))
    moved = movement(run, LIFE, 2 * LIFE)
    assert 0 < max(moved.values()) < max(learned.values()) / 10
    before, after = saved(run, LIFE), saved(run, LIFE + ROUND)
    counters = [name for name, it in before.items() if it.dtype.kind == "i" and not it.ndim]
    assert counters and [name for name in counters if after[name] < before[name]] == []
    if row["algorithm"] == "sac":
        held = [it["learn/replay_size"] for it in run.metrics if "learn/replay_size" in it]
        assert held == sorted(held)


def play(policy, task, deterministic):
    """Return the action in each state, as if they were one episode."""
    actions, memory = [], policy.initial_state() if policy.recurrent else None
    for obs in task.observations:
        action = policy.act(obs, deterministic, state=memory)
        action, memory = action if policy.recurrent else (action, None)
        actions.append(action)
    assert [it for state, it in enumerate(actions) if not task.allows(state, it)] == []
    return actions


def check_model(file, task, policy, actions):
    model = exports.session(file.read_bytes())
    memory = {"state": policy.initial_state(1)} if policy.recurrent else {}
    for obs, action in zip(task.observations, actions, strict=True):
        feeds = {name: np.asarray(it)[None] for name, it in parts(obs, "obs").items()}
        if task.masked:
            feeds["action_mask"] = feeds.pop("obs.action_mask").astype(bool)
        outputs = exports.run(model, feeds | memory)
        memory = memory and {"state": outputs["next_state"]}
        for name, expected in parts(action, "action").items():
            np.testing.assert_allclose(outputs[name][0], expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    "row",
    [pytest.param(row, marks=[pytest.mark.long] * (row not in QUICK)) for row in WORKING],
    ids=label,
)
def test_it_works(row):
    run, task = train(row), Task(row["spaces"])

    check_counts(run, row, LIFE)
    learned = movement(run, ROUND, LIFE)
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
            check_model(files[role], task, policy, actions)

    explanation = podrace.explain(run)
    assert explanation["cause"] and explanation["layout"].startswith(row["placement"])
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
def test_it_is_refused_before_training(row, reason):
    with pytest.raises(podrace.InputError, match=reason):
        train(row)

    assert not Path("run").exists()
