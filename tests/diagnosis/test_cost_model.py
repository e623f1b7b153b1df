import pytest

from podrace.core import machine
from podrace.diagnosis.cost_model import Layout, Machine, Workload, choose_quickest_layout
from podrace.runs.logs import SPANS, read_rows
from tests.support import env_with, train

TWO_CORES = Machine(2, 8e9)
ALL = ["inline", "central", "local"]


def work(**changes):
    base = Workload(
        instances=16,
        groups=2,
        envs=16,
        length=128,
        rounds=100,
        lag=0,
        step_cpu_s=8e-6,
        step_wait_s=0.0,
        inference_flops=1e4,
        learning_flops=5e5,
        worker_bytes=50e6,
    )
    return base._replace(**changes)


def test_a_short_run_of_a_cheap_env_stays_inline():
    assert choose_quickest_layout(work(rounds=20), TWO_CORES, None, ALL)[0] == Layout("inline", 0)


def test_a_long_run_of_a_cheap_env_gets_local_workers():
    many = work(instances=128, envs=128, rounds=1000)
    assert choose_quickest_layout(many, TWO_CORES, None, ALL)[0] == Layout("local", 2)
    assert choose_quickest_layout(many, Machine(1, 8e9), None, ALL)[0] == Layout("inline", 0)


@pytest.mark.parametrize("cpus", [2, 4, 8])
def test_a_busy_env_gets_a_worker_for_each_core(cpus):
    assert (
        choose_quickest_layout(work(step_cpu_s=5e-3), Machine(cpus, 8e9), None, ALL)[0].workers
        == cpus
    )


def test_an_env_that_waits_gets_more_workers_than_cores_while_memory_lasts():
    waiting = work(step_wait_s=5e-3)
    assert choose_quickest_layout(waiting, TWO_CORES, None, ALL)[0] == Layout("central", 16)
    layout, reason = choose_quickest_layout(waiting, Machine(2, 210e6), None, ALL)
    assert layout == Layout("central", 4)
    assert "memory" in reason


def test_what_the_user_fixed_is_kept_as_far_as_it_can_be():
    assert choose_quickest_layout(work(), TWO_CORES, 7, ALL)[0] == Layout("central", 7)
    assert (
        choose_quickest_layout(work(rounds=1), TWO_CORES, None, ["local"])[0].placement == "local"
    )
    layout, reason = choose_quickest_layout(work(), TWO_CORES, 7, ["local"])
    assert layout == Layout("local", 2)
    assert "only 2 groups" in reason


def test_auto_measures_a_real_env_and_the_spans_show_its_time():
    run = train(
        env_with("Sleepy"),
        layout={"workers": "auto"},
        rollout={"envs": 4, "groups": 1},
        stop={"steps": 10**6},
        callback=lambda progress: progress.env_steps >= 128 and progress.stop(),
    )
    assert run.summary["layout"]["workers"] > 2
    assert "mostly waiting" in run.summary["layout"]["reason"]
    # Each env slept for 3 ms in each of 16 steps, and that must be in the workers' spans.
    last = read_rows(run.path / SPANS)[-1]["threads"]
    slept_us = sum(last[name]["wall_us"]["env"] for name in last if name.startswith("worker"))
    assert slept_us >= 4 * 16 * 3000
    assert last["actor 0"]["wall_us"]["env"] >= 16 * 3000


@pytest.mark.parametrize("slowness", [0.5, 1, 3, 6])
@pytest.mark.parametrize("step_s", [10e-6, 20e-6, 30e-6])
def test_cartpoles_recipe_is_not_sent_to_central_workers_which_were_measured_slower(
    step_s, slowness
):
    recipe = work(instances=32, envs=32, length=32, step_cpu_s=step_s * slowness, slowness=slowness)
    assert choose_quickest_layout(recipe, TWO_CORES, None, ALL)[0].placement != "central"


def test_a_run_is_planned_for_the_slowness_that_its_probe_measured(monkeypatch):
    monkeypatch.setattr(machine, "slowness", lambda: 7.0)
    run = train(env_with("Corridor"), stop={"steps": 128})
    assert run.summary["workload"]["work"]["slowness"] == 7
