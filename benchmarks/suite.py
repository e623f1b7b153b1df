"""Whole-process seconds to a target, given only the env, beside the peers' tuned recipes."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.kernels import checkout_path, describe_checkout
from benchmarks.suite_envs import FMU_FILE, HELD_OUT, SUITE, Case, spread_target
from benchmarks.suite_table import PEER_LABELS, Attempt, Row, publish
from examples.fmu.build import build

_PEER_ARGUMENTS = "-m", "benchmarks.peers.run_zoo"
_SBX_LACKS = "use_sde"
_TRIAL_S = 6
_CHECKOUT_STEPS = 10**6


def run_podrace(case: Case, seed: int, limit_s: float, adapt: bool = True) -> Attempt:
    settings = _settings(case, seed, limit_s, steps=None)
    if not adapt:
        settings["auto"] = {"adapt": False}
    summary, seconds, _ = harness.run_podrace(settings, may_choose=True)
    learning = summary["learning"]
    causes = ", ".join(f"`{change['cause']}`" for change in learning["changes"])
    has_stalled = learning["first_stall"] is not None
    return Attempt(seconds, summary["reached_target"], summary["env_steps"], causes, has_stalled)


def run_checkout(checkout: Path, case: Case, limit_s: float) -> Attempt:
    """Release 0.1 has no checks of the deployed policy, so it stops on training returns."""
    settings = _settings(case, 0, limit_s, _CHECKOUT_STEPS)
    variables = {"PYTHONPATH": str(checkout / "src")}
    try:
        summary, seconds, _ = harness.run_podrace(settings, variables=variables, may_choose=True)
    except harness.Refused:
        return Attempt(0, reached=False, env_steps=0)
    return Attempt(seconds, summary["reached_target"], summary["env_steps"])


def _settings(case: Case, seed: int, limit_s: float, steps: int | None) -> dict[str, Any]:
    stop = {"mean_return": case.target, "minutes": limit_s / 60, "steps": steps}
    return {"env": case.env, "seed": seed, "stop": stop, "recipe": False, **case.settings}


def run_peer(peer: str, case: Case, limit_s: float) -> Attempt:
    job = _peer_job(peer, case) | {"deadline": time.time() + limit_s}
    result, seconds, _ = harness.run_script(_PEER_ARGUMENTS, job)
    return Attempt(seconds, result["reached"], result["env_steps"], peer)


def try_peer(peer: str, case: Case) -> Attempt:
    """Time a few seconds of learning, after the peer's warm-up and its compiling."""
    job = _peer_job(peer, case) | {"trial_s": _TRIAL_S}
    result = harness.run_script(_PEER_ARGUMENTS, job).result
    return Attempt(result["seconds"], False, result["env_steps"], peer)


def _peer_job(peer: str, case: Case) -> dict[str, Any]:
    assert case.zoo is not None
    threads = 1 if case.zoo["algorithm"] == "PPO" else 2
    job = {"peer": peer, "env": case.env, "target": case.target, "seed": 0}
    return job | {"settings": case.zoo, "threads": threads}


class Suite:
    """Runs each attempt once, and keeps it in the file of results if there is one."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        file = options.results
        self._stored = json.loads(file.read_text()) if file and file.exists() else {}

    def measure(self, name: str, case: Case) -> Row:
        options = self._options
        row = Row(case.target, self._run_seeds(name, case), options.seeds)
        if options.false_stalls:
            row = row._replace(unchanged=self._run_unchanged(name, case, row.attempts))
        if not row.is_solved:
            return row
        row = row._replace(peer=self._run_peers(name, case))
        if options.checkout:
            limit_s = max(options.checkout_limit, row.median.seconds)
            arguments = options.checkout, case, limit_s
            row = row._replace(checkout=self._once(f"{name}/checkout", run_checkout, *arguments))
        return row

    def _run_seeds(self, name: str, case: Case) -> list[Attempt]:
        attempts: list[Attempt] = []
        for seed in range(self._options.seeds):
            key = f"{name}/podrace/{seed}"
            misses = sum(not attempt.reached for attempt in attempts)
            if misses >= self._options.most_misses and key not in self._stored:
                break
            attempts.append(self._once(key, run_podrace, case, seed, self._options.limit))
        return attempts

    def _run_unchanged(self, name: str, case: Case, attempts: list[Attempt]) -> list[Attempt]:
        """Return each seed's run as it would have gone without the changes that it names."""
        unchanged = []
        for seed, attempt in enumerate(attempts):
            if attempt.learners and attempt.reached:
                arguments = case, seed, self._options.false_stalls * attempt.seconds, False
                repeated = self._once(f"{name}/unchanged/{seed}", run_podrace, *arguments)
                attempt = repeated._replace(learners=attempt.learners)
            unchanged.append(attempt)
        return unchanged

    def _run_peers(self, name: str, case: Case) -> Attempt | None:
        """Return the sooner one's attempt. The second is stopped once it can no longer win."""
        words, peers = self._options.both_peers, self._peers_by_speed(case)
        has_both = not words or any(word in name for word in words)
        best = None
        for peer in peers if has_both else peers[:1]:
            limit_s = best.seconds if best else self._options.peer_limit
            attempt = self._once(f"{name}/{peer}", run_peer, peer, case, limit_s)
            if best is None or (attempt.reached and attempt.seconds < limit_s):
                best = attempt
        return best

    def _peers_by_speed(self, case: Case) -> list[str]:
        if case.zoo is None:
            return []
        suits_sbx = _SBX_LACKS not in case.zoo
        peers = [peer for peer in self._options.peers if peer == "sb3" or suits_sbx]
        if len(peers) < 2:
            return peers
        trials = [self._once(f"{case.zoo}/trial/{peer}", try_peer, peer, case) for peer in peers]
        trials.sort(key=lambda trial: trial.seconds / trial.env_steps)
        return [trial.learners for trial in trials]

    def _once(self, key: str, function: Callable[..., Attempt], *arguments: Any) -> Attempt:
        if key not in self._stored:
            self._stored[key] = function(*arguments)
            print(key, self._stored[key], file=sys.stderr, flush=True)
            if self._options.results:
                self._options.results.write_text(json.dumps(self._stored))
        return Attempt(*self._stored[key])


def _prepare(case: Case, folder: Path) -> Case:
    if isinstance(case.env, dict) and case.env["id"] == FMU_FILE:
        return case._replace(env=case.env | {"id": str(build(folder / "pendulum.fmu"))})
    return case if case.target is not None else case._replace(target=spread_target())


def _parse() -> argparse.Namespace:
    def words(text: str) -> list[str]:
        return [word for word in text.split(",") if word]

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--envs", type=words, default=[], help="Parts of names, with commas.")
    add("--held-out", action="store_true", help="Run the envs never tuned on, once each.")
    add("--seeds", type=int, default=3)
    add("--most-misses", type=int, default=2, help="Then an env's other seeds count as missed.")
    add("--limit", type=float, default=600, help="podrace's seconds.")
    add("--peers", type=words, default=[], help=f"Any of {','.join(PEER_LABELS)}.")
    add("--both-peers", type=words, default=[], help="Other envs get only the faster stepper.")
    add("--peer-limit", type=float, default=1200, help="A peer's seconds.")
    add("--checkout", type=checkout_path, help="Another podrace, to run with no settings.")
    add("--checkout-limit", type=float, default=600, help="Its seconds, or podrace's if more.")
    add(
        "--false-stalls",
        type=float,
        metavar="FACTOR",
        help="Repeat each run that changed its learner with no changes, for so many times as long.",
    )
    add("--results", type=Path, help="A file that lets a stopped run go on.")
    add("--print-only", action="store_true")
    options = parser.parse_args()
    if options.held_out:
        options.seeds = 1
    return options


def main() -> None:
    options = _parse()
    suite, cases = Suite(options), HELD_OUT if options.held_out else SUITE
    with tempfile.TemporaryDirectory() as folder:
        rows = {
            name: suite.measure(name, _prepare(case, Path(folder)))
            for name, case in harness.select_cases(cases, options.envs).items()
        }
    publish(rows, cases, options, options.checkout and describe_checkout(options.checkout))


if __name__ == "__main__":
    main()
