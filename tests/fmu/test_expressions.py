"""Rewards, endings and observations as arithmetic."""

import pytest

from podrace.core.errors import InputError
from podrace.fmu.expressions import ExpressionError, parse_expression
from podrace.fmu.simulation import FmuError
from tests.support.fmus import IN_PROCESS, integrate

VALUES = {"e": -2, "u": 3, "bus.x[1,2]": 5, "der(h)": 7, "pump.in": 11, "a b": 13, "max": 17}


def evaluate(text):
    expression = parse_expression(text, lambda name: [name] if name in VALUES else None)
    return expression.bind({name: index for index, name in enumerate(VALUES)})([*VALUES.values()])


@pytest.mark.parametrize(("text", "expected"), [
    ("-abs(e) - 0.1 * u**2", -2.9),
    ("bus.x[1, 2] * der(h) + 'pump.in'", 46),
    ("a b", 13),
    ("max(max, u) + norm(u, 4) + clip(e, -1, 1)", 21),
    ("10 if abs(e) < 0.1 else -1", -1),
    ("not (e > 0 or u > 20) and 2 < u <= 3", 1),
    ("cos(pi) - 100 * (e == -2)", -101),
])  # fmt: skip
def test_arithmetic_on_names_with_dots_and_brackets(text, expected):
    assert evaluate(text) == pytest.approx(expected)


@pytest.mark.parametrize("text", [
    "open('written', 'w')", "u.real", "u.conjugate()", "[e for e in u]", "lambda: 1", "(e := 1)",
    "'text' * 3", "f'{u}'", "e; u", "u ^ 2", "e && u", "abs(e, u)", "9**9**9", "sqrt(e)", "",
    "1" + "+1" * 5000, "9" * 400,
], ids=lambda text: text[:20])  # fmt: skip
def test_anything_but_arithmetic_with_a_value_is_an_error(text):
    with pytest.raises(ExpressionError):
        evaluate(text)


@pytest.mark.parametrize("name", ["fmi2", "fmi3"])
def test_expressions_in_an_env(fmus, load_fmu, name):
    env = load_fmu(
        getattr(fmus, name),
        run_mode=IN_PROCESS,
        outputs=["gain - x", "echo[2]", "time"],
        reward="-abs(x) - 0.1 * u**2",
        terminated="x > 0.5",
        start={"pair[2]": 7},
    ).make()
    assert env.reset()[0].tolist() == [1, 0, 0]
    for level, time, ended in ((0.3, 0.1, False), (0.6, 0.2, True)):
        obs, reward, terminated, *_ = env.step([3.0])
        assert [*obs, reward] == pytest.approx([1 - level, 7, time, -level - 0.9])
        assert terminated == ended


def test_errors_name_the_setting_or_the_values(fmus, load_fmu):
    with pytest.raises(InputError, match=r"reward: .* no variable 'gian'. Did you mean 'gain'"):
        load_fmu(fmus.fmi2, reward="x * gian")
    env = load_fmu(fmus.fmi2, run_mode=IN_PROCESS, reward="sqrt(x)").make()
    with pytest.raises(FmuError, match=r"at time 0.1, 'sqrt\(x\)' has no value .*x = -0.1"):
        integrate(env, [-1.0])
