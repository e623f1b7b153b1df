"""The whole process of a run of one round, over the time that Python takes to import JAX."""

import sys
import tempfile
from collections.abc import Callable

from benchmarks.harness import run_command, run_podrace
from benchmarks.intervals import estimate, ratio
from benchmarks.options import add_names, comparison_parser
from benchmarks.page import publish
from benchmarks.turns import describe_turns, take_turns

ONE_ROUND = {"env": "CartPole-v1", "stop": {"steps": 1}}
IMPORT = '`python -c "import jax"`'
RUNS = {"warm": "A warm run", "cold": "A cold run"}


def time_import(_turn: int) -> tuple[float, int]:
    done = run_command([sys.executable, "-c", "import jax"])
    return done.seconds, done.peak_bytes


def one_round(cache: str | None) -> Callable[[int], tuple[float, int]]:
    """With no `cache` folder, each run has an empty one of its own."""

    def run(turn: int) -> tuple[float, int]:
        summary, seconds, peak_bytes = run_podrace(
            ONE_ROUND | {"seed": turn},
            cold=cache is None,
            variables={"XDG_CACHE_HOME": cache} if cache else None,
        )
        if (rounds := len(summary["metrics"])) != 1:
            raise RuntimeError(f"The run had {rounds} rounds, and not one.")
        return seconds, peak_bytes

    return run


def main() -> None:
    parser = comparison_parser(__doc__, turns=10)
    add_names(parser, "--runs", RUNS, may_be_empty=False)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        # These write the bytecode and fill the cache. No turn has this seed.
        time_import(options.turns)
        one_round(cache)(options.turns)
        runs = {RUNS[name]: one_round(cache if name == "warm" else None) for name in options.runs}
        results = take_turns({IMPORT: time_import, **runs}, options.turns)
    seconds = {label: [time_s for time_s, _ in turns] for label, turns in results.items()}
    rows = [
        [
            label,
            estimate(seconds[label]).text(2),
            "" if label == IMPORT else ratio(seconds[label], seconds[IMPORT]).text(2),
            f"{max(peak_bytes for _, peak_bytes in turns) / 1e6:,.0f}",
        ]
        for label, turns in results.items()
    ]
    publish(
        "start-up",
        ["Process", "Seconds", "Over the import", "Peak MB"],
        rows,
        conditions="Each process may use every core, and finds its Python bytecode already "
        f"written. {describe_turns(options.turns)}",
        page=options.page,
    )


if __name__ == "__main__":
    main()
