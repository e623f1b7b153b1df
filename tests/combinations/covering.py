"""Pairwise covering arrays: a few rows, in which any two factors' levels meet at least once.

A row maps each factor to a level. A pair is a frozenset of two of a row's items.
"""

import random
from itertools import combinations, product

_TRIES = 20


def pairs_in(row):
    return set(map(frozenset, combinations(row.items(), 2)))


def all_pairs(factors):
    levels = [[(name, level) for level in factors[name]] for name in factors]
    return [frozenset(pair) for two in combinations(levels, 2) for pair in product(*two)]


def cover(factors, forbidden, seed, first_rows=()):
    """Add rows to `first_rows` until they hold every pair but the `forbidden` ones."""
    rng = random.Random(seed)
    rows = list(first_rows)
    covered = set(forbidden).union(*map(pairs_in, rows))
    while missing := [pair for pair in all_pairs(factors) if pair not in covered]:
        tries = [_complete(missing[0], factors, forbidden, covered, rng) for _ in range(_TRIES)]
        rows.append(max(tries, key=lambda row: len(pairs_in(row) - covered)))
        covered |= pairs_in(rows[-1])
    return rows


def row_around(pair, factors, forbidden, seed):
    """Return a row with that pair, and no other that is `forbidden`."""
    return _complete(pair, factors, forbidden, set(), random.Random(f"{seed} {sorted(pair)}"))


def _complete(pair, factors, forbidden, covered, rng):
    """Give each other factor in turn the level that makes the most new pairs."""
    for _ in range(_TRIES):
        row = dict(sorted(pair))
        others = [name for name in factors if name not in row]
        for name in rng.sample(others, len(others)):
            gains = {}
            for level in rng.sample(factors[name], len(factors[name])):
                new_pairs = {frozenset([(name, level), item]) for item in row.items()}
                if new_pairs.isdisjoint(forbidden):
                    gains[level] = len(new_pairs - covered)
            if not gains:
                break
            row[name] = max(gains, key=gains.get)
        else:
            return {name: row[name] for name in factors}
    raise ValueError(f"No row with {sorted(pair)} avoids the forbidden pairs.")
