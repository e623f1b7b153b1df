"""Whole-process seconds to a target, given only the env, beside the peers' tuned recipes."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import harness, page
from benchmarks.suite_envs import FMU_FILE, HELD_OUT, SUITE, Case, spread_target
from examples.fmu.build import build

_PEER_SCRIPT = harness.ROOT / "benchmarks/peers/run_zoo.py"
_LABELS = {"sb3": "Stable-Baselines3", "sbx": "SBX"}
_SBX_LACKS = "use_sde"


class Attempt(NamedTuple):
    seconds: float
    reached: bool
    env_steps: int
    learners: str = ""

    @property
    def text(self) -> str:
        return f"{self.seconds:,.0f}" if self.reached else f"over {self.seconds:,.0f}"


def run_podrace(case: Case, seed: int, limit_s: float, checkout: Path | None = None) -> Attempt:
    """Another `checkout` has no checks of the deployed policy, so it stops on training returns."""
    stop = {
        "mean_return": case.target,
        "minutes": limit_s / 60,
        "steps": None if not checkout else 10**6,
    }
    settings = {"env": case.env, "seed": seed, "stop": stop, "recipe": False, **case.settings}
    variables = {"PYTHONPATH": f"{checkout / 'src'}"} if checkout else {}
    outcome = harness.run_podrace(settings, variables=variables, may_choose=True)
    summary = outcome.result
    causes = [change["cause"] for change in summary.get("learning", {}).get("changes", ())]
    learners = ", ".join(f"`{cause}`" for cause in causes)
    return Attempt(outcome.process_s, summary["reached_target"], summary["env_steps"], learners)


def run_peer(peer: str, case: Case, seed: int, limit_s: float) -> Attempt:
    assert case.zoo is not None
    job = {
        "peer": peer,
        "env": case.env,
        "target": case.target,
        "seed": seed,
        "settings": case.zoo,
        "threads": 1 if case.zoo["algorithm"] == "PPO" else 2,
        "deadline": time.time() + limit_s,
    }
    outcome = harness.run_script([_PEER_SCRIPT], job)
    return Attempt(outcome.process_s, outcome.result["reached"], outcome.result["env_steps"])


def can_run(peer: str, case: Case) -> bool:
    if case.zoo is None:
        return False
    return peer == "sb3" or not (case.zoo.get(_SBX_LACKS) or "wrapper" in case.zoo)


def median_attempt(attempts: Sequence[Attempt]) -> Attempt:
    ordered = sorted(attempts, key=lambda attempt: (not attempt.reached, attempt.seconds))
    return ordered[len(ordered) // 2]


def describe_ratio(pairs: Sequence[tuple[Attempt, Attempt]]) -> str:
    """A rival that was stopped counts with the time that it had, so the ratio is a bound."""
    pairs = [(ours, theirs) for ours, theirs in pairs if ours.reached]
    ratio = statistics.geometric_mean(theirs.seconds / ours.seconds for ours, theirs in pairs)
    bound = "" if all(theirs.reached for _, theirs in pairs) else "over "
    return f"{bound}{ratio:.1f} times as soon, as a geometric mean over {len(pairs)} envs"


def _publish(
    results: Mapping[str, dict[str, list[Attempt]]],
    cases: Mapping[str, Case],
    options: argparse.Namespace,
) -> None:
    rivals = list(
        dict.fromkeys(name for row in results.values() for name in row if name != "podrace")
    )
    rows, pairs = [], {"the faster peer": [], "the other checkout": []}
    for name, row in results.items():
        ours = median_attempt(row["podrace"])
        seconds = ", ".join(attempt.text for attempt in row["podrace"])
        changes = "; ".join(dict.fromkeys(filter(None, (one.learners for one in row["podrace"]))))
        others = [row[rival][0].text if rival in row else "" for rival in rivals]
        rows.append(
            [name, f"{cases[name].target:,g}", seconds, f"{ours.env_steps:,}", changes, *others]
        )
        if peers := [row[peer][0] for peer in _LABELS.values() if peer in row]:
            reached = [attempt for attempt in peers if attempt.reached]
            pairs["the faster peer"].append((ours, min(reached or peers)))
        if "Other checkout" in row:
            pairs["the other checkout"].append((ours, row["Other checkout"][0]))
    solved = sum(median_attempt(row["podrace"]).reached for row in results.values())
    seeds = max(len(row["podrace"]) for row in results.values())
    notes = [f"podrace solved {solved} of {len(results)}{' on most seeds' * (seeds > 1)}."]
    notes += [
        f"Where it did, it was {describe_ratio(found)}, against {rival}."
        for rival, found in pairs.items()
        if any(ours.reached for ours, _ in found)
    ]
    conditions = (
        "Seconds for the whole process, on the whole machine, with a warm compile cache. podrace's "
        'column has one figure for each seed. "Over" marks a run that was stopped short of the '
        "target. A target is for the mean of at least 20 deterministic episodes. "
        f"podrace had {'one seed' if seeds == 1 else f'{seeds} seeds'}, and {options.limit:g} s."
    )
    if rivals:
        conditions += " The others ran one seed. A peer has the Zoo's settings, or else defaults."
    page.publish(
        "suite-held-out" if options.held_out else "suite",
        ["Env", "Target", "podrace", "Median's steps", "Changed for", *rivals],
        rows,
        conditions=conditions,
        notes=[*notes, *page.not_run(cases, results)],
        page=None if options.print_only else page.PAGE,
    )


def _prepare(case: Case, folder: Path) -> Case:
    if isinstance(case.env, dict) and case.env["id"] == FMU_FILE:
        return case._replace(env=case.env | {"id": str(build(folder / "pendulum.fmu"))})
    return case if case.target is not None else case._replace(target=spread_target())


def _parse() -> argparse.Namespace:
    def words(text: str) -> list[str]:
        return [word for word in text.split(",") if word]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", type=words, default=[], help="Parts of names, with commas.")
    parser.add_argument("--held-out", action="store_true", help="Run the envs never tuned on.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=600, help="podrace's seconds.")
    parser.add_argument("--peers", type=words, default=[], help="sb3, sbx or both.")
    parser.add_argument("--checkout", type=Path, help="Another podrace, to run with no settings.")
    parser.add_argument("--peer-limit", type=float, default=1200, help="The others' seconds.")
    parser.add_argument("--results", type=Path, help="A file that lets a stopped run go on.")
    parser.add_argument("--print-only", action="store_true")
    return parser.parse_args()


def main() -> None:
    options = _parse()
    stored: dict[str, Any] = {}
    if options.results and options.results.exists():
        stored = json.loads(options.results.read_text())

    def attempt(key: str, function: Any, *arguments: Any) -> Attempt:
        if key not in stored:
            stored[key] = function(*arguments)
            print(key, Attempt(*stored[key]), file=sys.stderr, flush=True)
            if options.results:
                options.results.write_text(json.dumps(stored))
        return Attempt(*stored[key])

    cases = dict(HELD_OUT if options.held_out else SUITE)
    results: dict[str, dict[str, list[Attempt]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, chosen in harness.select_cases(cases, options.envs).items():
            case = cases[name] = _prepare(chosen, Path(folder))
            row = results[name] = {}
            row["podrace"] = [
                attempt(f"{name}/podrace/{seed}", run_podrace, case, seed, options.limit)
                for seed in range(1 if options.held_out else options.seeds)
            ]
            limit = options.peer_limit
            for peer in (peer for peer in options.peers if can_run(peer, case)):
                row[_LABELS[peer]] = [attempt(f"{name}/{peer}", run_peer, peer, case, 0, limit)]
            if options.checkout:
                arguments = case, 0, limit, options.checkout
                row["Other checkout"] = [attempt(f"{name}/checkout", run_podrace, *arguments)]
    _publish(results, cases, options)


if __name__ == "__main__":
    main()
