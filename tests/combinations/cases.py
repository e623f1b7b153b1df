"""The features that are tried together, the pairs of them that podrace refuses, and the rows."""

from itertools import product

from tests.combinations.covering import cover, row_around

SEED = 0

FACTORS = {
    "algorithm": ("ppo", "a2c", "impala", "pg", "sac", "mappo", "poca"),
    "spaces": ("plain", "nested", "image", "bounded", "unbounded", "multi"),
    "agents": ("alone", "team", "self_play", "turns"),
    "placement": ("inline", "central", "local", "compiled"),
    "memory": ("no", "gru", "lstm"),
    "signal": ("no", "curiosity", "rnd"),
    "network": ("built_in", "shared", "custom"),
    "lag": ("0", "1"),
    "devices": ("cpu", "a0_l12"),
    "eval": ("no", "yes"),
    "resume": ("no", "yes"),
    "export": ("no", "yes"),
}


def _refuse(reason, **two):
    levels = ([(name, level) for level in two[name].split()] for name in two)
    return dict.fromkeys(map(frozenset, product(*levels)), reason)


REFUSED = {
    **_refuse("needs an env written in JAX", placement="compiled", agents="team self_play turns"),
    **_refuse("lacks a bound, and network.squash", algorithm="sac", spaces="unbounded"),
    **_refuse("reads a team cannot share", algorithm="mappo poca", network="shared"),
    **_refuse("pg takes no .*, which is for ppo", algorithm="pg", signal="curiosity rnd"),
}
"""Each pair that cannot work, and a pattern for the reason that the user is given."""

_QUICK = """
sac     nested   self_play inline   no   no  built_in 1 cpu no  yes yes
poca    multi    team      inline   gru  no  custom   0 cpu no  no  yes
impala  bounded  alone     compiled no   rnd shared   1 cpu no  no  no
"""
QUICK = [dict(zip(FACTORS, it.split(), strict=True)) for it in _QUICK.strip().splitlines()]
"""These run by default."""

WORKING = cover(FACTORS, REFUSED, SEED, QUICK)
"""They hold every other pair, so a refusal hides none."""

REFUSALS = [(row_around(pair, FACTORS, REFUSED, SEED), why) for pair, why in REFUSED.items()]


def label(row):
    named = {"yes": "{name}", "0": "lag0", "1": "lag1"}
    return "-".join(named.get(it, it).format(name=name) for name, it in row.items() if it != "no")
