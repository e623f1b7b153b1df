"""Installs the peers, each in an environment of its own, and runs the benchmarks in turn."""

import subprocess
import sys

from benchmarks.harness import ROOT

COMPARISONS = "throughput", "kernels", "start_up", "time_to_score", "pixels", "unity", "godot"
TIMED = "auto_layout", "device_study", "self_play"
ADVICE = "predictions", "watching", "guides", "tuning"
OTHERS = (
    "precision",
    "growth",
    "scores",
    "games",
    "signals",
    "cluster",
    "fmu",
    "sac",
    "replay_learners",
    "on_device",
)
LONG = "faults", "soak"

if __name__ == "__main__":
    for name in (*COMPARISONS, *TIMED, *ADVICE, *OTHERS, *LONG):
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=ROOT, check=True)
