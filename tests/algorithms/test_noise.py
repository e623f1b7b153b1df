import pytest

import podrace
from tests.support import env_with, train


def bandit_run(name, noise, every=1, rate=0, **changes):
    return train(
        env_with("NoisyBandit", noise=noise),
        name,
        algorithm={"name": "pg", "learning_rate": rate, "entropy_coef": 0},
        network={"hidden": [], "normalize_observations": False},
        rollout={"envs": 16, "length": 32},
        metrics={"noise_scale_every": every},
        **{"stop": {"steps": 512 * 24}} | changes,
    )


@pytest.mark.parametrize(
    ("noise", "devices", "advice"),
    [pytest.param(1, "a0_l0", "be wasted", marks=pytest.mark.long), (8, "a0_l01", "")],
)
def test_the_noise_scale_is_the_one_worked_out_by_hand(noise, devices, advice):
    """A uniform linear policy's gradient is r s (x, y, 1), where r = s x + noise and s is a sign.

    Its mean is (1, 0, 0), and its variances sum to 2 + 1 + 1 + 3 noise ** 2.
    """
    run = bandit_run("run", noise, layout={"devices": devices})
    assert run.metrics[-1]["learn/noise_scale"] == pytest.approx(4 + 3 * noise**2, rel=0.35)
    assert f"A larger batch would {advice}" in " ".join(podrace.explain(run)["findings"])


def test_a_batch_that_is_mostly_noise_is_told_to_grow():
    findings = podrace.explain(bandit_run("run", 100))["findings"]
    assert "A larger batch would help" in " ".join(findings)


def test_measuring_changes_nothing_that_is_learned():
    on, off = (bandit_run(str(every), 1, every, 0.01, stop={"steps": 2048}) for every in (1, "off"))
    assert on.summary["weights_sha256"] == off.summary["weights_sha256"]
    assert "learn/noise_scale" in on.metrics[-1].keys() - off.metrics[-1].keys()
    assert "was not measured" in " ".join(podrace.explain(off)["findings"])
