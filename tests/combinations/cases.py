"""The features that are tried together, the pairs of them that podrace refuses, and the rows."""

from itertools import product

from tests.combinations.covering import cover, row_around

SEED = 0

FACTORS = {
    "algorithm": ("ppo", "a2c", "impala", "pg", "sac", "fast_sac", "dqn", "mappo", "poca"),
    "spaces": ("plain", "nested", "image", "bounded", "unbounded", "multi", "goals"),
    "agents": ("alone", "team", "self_play", "turns"),
    "placement": ("inline", "central", "local", "compiled"),
    "memory": ("no", "gru", "lstm"),
    "signal": ("no", "curiosity", "rnd"),
    "network": ("built_in", "shared", "custom", "critic_only"),
    "held_noise": ("no", "yes"),
    "lag": ("0", "1"),
    "devices": ("cpu", "a0_l12"),
    "eval": ("no", "yes"),
    "resume": ("no", "yes"),
    "export": ("no", "yes"),
}


def _refuse(reason, **two_factors):
    """Map every pair of these factors' levels, which are separated by spaces, to `reason`."""
    items = ([(name, level) for level in levels.split()] for name, levels in two_factors.items())
    return dict.fromkeys(map(frozenset, product(*items)), reason)


REFUSED = {
    **_refuse("needs an env written in JAX", placement="compiled", agents="team self_play turns"),
    **_refuse("lacks a bound, and network.squash", algorithm="sac fast_sac", spaces="unbounded"),
    **_refuse("dqn needs discrete actions", algorithm="dqn", spaces="nested bounded unbounded"),
    **_refuse("needs a critic", algorithm="pg", network="critic_only"),
    **_refuse(
        "parts of a Dict or Tuple", network="critic_only", spaces="plain image bounded unbounded"
    ),
    **_refuse("reads a team cannot share", algorithm="mappo poca", network="shared"),
    **_refuse("pg takes no .*, which is for ppo", algorithm="pg", signal="curiosity rnd"),
}
"""Each pair that cannot work, and a pattern for the reason that the user is given."""


def _row(levels):
    return dict(zip(FACTORS, levels.split(), strict=True))


_SAC_ROW = _row("sac nested self_play inline no no built_in no 1 cpu no yes yes")
_POCA_ROW = _row("poca multi team inline gru no custom no 0 cpu no no yes")
_IMPALA_ROW = _row("impala bounded alone compiled no rnd shared yes 1 cpu no no no")

WORKING = cover(FACTORS, REFUSED, SEED, first_rows=[_SAC_ROW, _POCA_ROW, _IMPALA_ROW])
"""These rows hold every pair that is not refused. None has a refused pair, which would hide the
row's other pairs."""

ON_DEVICE = [
    _row(levels)
    for levels in (
        "ppo nested alone on_device lstm no critic_only yes 1 a01_l01 yes yes yes",
        "a2c image alone on_device gru no shared no 0 cpu no yes yes",
        "impala unbounded alone on_device no no custom yes 1 cpu yes no yes",
        "sac multi alone on_device gru no critic_only no 0 cpu yes yes no",
        "fast_sac nested alone on_device lstm no shared yes 1 a01_l01 no no yes",
        "dqn image alone on_device no no built_in yes 0 a01_l01 yes yes yes",
    )
]
"""Whole rounds run on the device only with some levels. These rows have each of those."""

QUICK = [_SAC_ROW, _IMPALA_ROW]
"""The working rows that run by default. All the others are long."""

REFUSALS = [(row_around(pair, FACTORS, REFUSED, SEED), why) for pair, why in REFUSED.items()]


def label(row):
    """Return the row's test id. A factor that is "yes" gives its name, and "no" is left out."""
    words = []
    for name, level in row.items():
        if level == "yes":
            words.append(name)
        elif name == "lag":
            words.append(f"lag{level}")
        elif level != "no":
            words.append(level)
    return "-".join(words)
