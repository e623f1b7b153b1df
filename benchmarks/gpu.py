"""Checks that podrace trains correctly on a GPU, and then times it beside other trainers there.

pip install -e ".[cuda13,onnx,atari,brax]" stable-baselines3 && python -m benchmarks.gpu

It needs no network, and skips a case whose packages are missing. Each result is written as it
comes. With no GPU it says why, and exits with 1; --anyway runs on what there is.
"""

import argparse
import contextlib
import importlib.util
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.gpu_cases import CHECKS, TIMINGS, Case
from benchmarks.harness import ROOT, describe_machine, select_cases
from podrace.core.machine import usable_cpus
from podrace.nets.devices import start_jax, unused_card

_CHECKS_SHARE = 0.4
"""The checks may take this much of the time."""
_SHORTEST_CASE_S = 10
_CORES_PER_CHECK = 3


def run_case(name: str, case: Case, devices: int, deadline: float) -> tuple[str, str]:
    """Run a case in a process of its own, and return its status and its result."""
    if missing := [module for module in case.modules if not importlib.util.find_spec(module)]:
        return "skipped", f"{', '.join(missing)} is not installed"
    if case.devices > devices:
        return "skipped", f"it needs {case.devices} devices"
    limit_s = min(case.limit_s, deadline - time.monotonic())
    if limit_s < _SHORTEST_CASE_S:
        return "skipped", "there was no time left"
    process = psutil.Popen(
        [sys.executable, "-m", "benchmarks.gpu_cases", name],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | os.environ,
    )
    try:
        out, err = process.communicate(timeout=limit_s)
    except subprocess.TimeoutExpired:
        for member in (*process.children(recursive=True), process):
            with contextlib.suppress(psutil.Error):
                member.kill()
        process.wait()
        return "failed" if limit_s == case.limit_s else "skipped", f"stopped after {limit_s:.0f} s"
    if process.returncode:
        print(f"{name}:\n{err[-3000:]}", file=sys.stderr, flush=True)
        return "failed", err.strip().rpartition("\n")[2]
    return "ok", out.strip().rpartition("\n")[2]


def main() -> int:
    started = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--anyway", action="store_true")
    parser.add_argument("--minutes", type=float, default=8.75)
    parser.add_argument("--only", nargs="*", default=[], help="words in the names of the cases")
    parser.add_argument("--out", type=Path, default=Path("gpu-results.md"))
    options = parser.parse_args()
    devices = start_jax()
    if devices[0].platform == "cpu" and not options.anyway:
        print(unused_card() or "JAX finds no GPU here.")
        return 1

    def write(line: str) -> None:
        print(line, flush=True)
        with options.out.open("a", encoding="utf-8") as file:
            print(line, file=file)

    def report(name: str, case: Case, share: float) -> str:
        case_started = time.monotonic()
        status, result = run_case(name, case, len(devices), started + share * 60 * options.minutes)
        write(f"| {name} | {status} | {result} | {time.monotonic() - case_started:.0f} |")
        return status

    write(f"\n{len(devices)} of {devices[0].device_kind}; {describe_machine()}\n")
    write("| Case | Status | Result | Seconds |\n| --- | --- | --- | --- |")
    checks = select_cases(CHECKS, options.only)
    with ThreadPoolExecutor(max(1, int(usable_cpus()) // _CORES_PER_CHECK)) as pool:
        statuses = list(pool.map(lambda name: report(name, checks[name], _CHECKS_SHARE), checks))
    statuses += [
        report(name, case, 1.0) for name, case in select_cases(TIMINGS, options.only).items()
    ]
    return 1 if "failed" in statuses else 0


if __name__ == "__main__":
    sys.exit(main())
