"""A seeded campaign of faults on one run, which is resumed whenever a fault ends it. Linux only."""

import argparse
import contextlib
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
import yaml

import podrace
from benchmarks.breakable import ORDER, give_order
from benchmarks.doomed_run import POINTS
from benchmarks.harness import ROOT, print_machine, print_table
from podrace.runs import checkpoints
from podrace.runs.logs import FAULTS

IN_ENV = "exception", "NaN observation", "infinite reward"
OF_WORKERS = "segfault", "exit", "hang", "worker killed"
ENDINGS = {
    "trainer killed": -signal.SIGKILL,
    "trainer killed in mid-save": -signal.SIGKILL,
    "trainer killed, newest checkpoint damaged": -signal.SIGKILL,
    "full disk": 1,
    "NaN that stops the run": 1,
}
"""With the exit status that each should give."""
FAULTS_PER_START = 8
CHECKS = "Wrong outcome", "Unreadable run", "Lost checkpoint", "Orphans", "Leaked segments"
_MARK, _DEADLINE_S = "PODRACE_CAMPAIGN", 600
_SHM = Path("/dev/shm")


class Campaign:
    def __init__(self, folder: Path, seed: int, own_disk: bool) -> None:
        self._folder, self._rng, self._own_disk = folder, random.Random(seed), own_disk
        self._run, self._ballast = folder / "disk/run", folder / "disk/ballast"
        self._segments = set(_SHM.iterdir())
        self.table: dict[str, Counter[str]] = defaultdict(Counter)
        settings = {
            "env": {
                "id": "benchmarks.breakable:Breakable",
                "kwargs": {"orders": str(folder), "sleep_s": 0.01},
            },
            "seed": seed,
            "network": {"hidden": [8]},
            "rollout": {"envs": 4, "length": 8, "groups": 2},
            "layout": {"step_timeout_s": 2},
            "faults": {"max_restarts": 100},
            "stop": {"steps": 10**9},
            "checkpoint": {"every_steps": 1},
            "metrics": {"report": False, "noise_scale_every": None},
        }
        (folder / "config.yaml").write_text(yaml.safe_dump(settings))

    def live(self, survivable: int, ending: str) -> None:
        """Start or resume the trainer, plant some faults to survive, and then one that ends it."""
        rng, stops = self._rng, ending == "NaN that stops the run"
        workers, inference = rng.choices(
            [(1, "central"), (2, "central"), (1, "local"), (0, "auto")], [3, 4, 2, 1]
        )[0]
        kinds = IN_ENV[: 1 if stops else None] + OF_WORKERS * bool(workers)
        faults = [(rng.choice(kinds), rng.random()) for _ in range(survivable)]
        choice = rng.random()
        self._start(
            f"layout.workers={workers}",
            f"layout.inference={inference}",
            f"faults.non_finite={'stop' if stops else 'restart'}",
        )
        try:
            went_on = self._goes_on()
            for fault, chance in faults:
                self._note(fault, "Wrong outcome", not (went_on and self._survives(fault, chance)))
                self._inspect_run(fault, self._saved())
            saved = self._saved()
            self._end(ending, choice)
            self._wait(lambda: False)
            wrong = not went_on or self._trainer.poll() != ENDINGS[ending]
            self._note(ending, "Wrong outcome", wrong)
        finally:
            self._kill()
        self._inspect_run(ending, saved)
        self._inspect_machine(ending)
        self._ballast.unlink(missing_ok=True)
        if "damaged" in ending:
            newest = checkpoints.CheckpointManager(self._run).entries()[-1].path
            os.truncate(newest, int(newest.stat().st_size * choice))
        print(f"{workers} workers, {inference}: {[it for it, _ in faults]}, {ending}", flush=True)

    def finish(self) -> str:
        self._start("layout.workers=0", "layout.inference=auto", f"stop.steps={self._saved() + 64}")
        self._wait(lambda: False)
        self._kill()
        summary = podrace.Run(self._run).summary
        if self._trainer.returncode or summary["status"] != "finished":
            sys.exit(f"The run could not be finished:\n{self._output()}")
        return f"the run then finished, at {summary['env_steps']:,} steps"

    def _start(self, *settings: str) -> None:
        for leftover in (ORDER, "doom"):
            (self._folder / leftover).unlink(missing_ok=True)
        new = ["train", self._folder / "config.yaml", "--run-dir"]
        command = [*(["resume"] if self._run.exists() else new), self._run]
        command += [word for setting in settings for word in ("--set", setting)]
        with (self._folder / "output").open("w") as output:
            self._trainer = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.doomed_run", self._folder / "doom", *command],
                cwd=ROOT,
                env=os.environ | {_MARK: str(self._folder)},
                stdout=output,
                stderr=output,
            )

    def _survives(self, fault: str, chance: float) -> bool:
        before = self._restarts()
        time.sleep(chance * 0.2)
        if fault == "worker killed":
            children = psutil.Process(self._trainer.pid).children()
            workers = [child for child in children if "--multiprocessing-fork" in _words(child)]
            workers[int(chance * len(workers))].kill()
        else:
            give_order(self._folder, fault)
        return self._wait(lambda: self._restarts() > before) and self._goes_on()

    def _end(self, ending: str, chance: float) -> None:
        time.sleep(chance * 0.2)
        if "mid-save" in ending:
            (self._folder / "doom").write_text(POINTS[int(chance * len(POINTS))])
        elif "killed" in ending:
            self._kill()
        elif "NaN" in ending:
            give_order(self._folder, "NaN observation")
        elif self._own_disk:
            self._wait(self._fill_disk)
        else:
            resource.prlimit(self._trainer.pid, resource.RLIMIT_FSIZE, (1000, 1000))

    def _fill_disk(self) -> None:
        """Again and again, as the trainer frees the room of old checkpoints."""
        with contextlib.suppress(OSError), self._ballast.open("ab", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))

    def _inspect_run(self, fault: str, saved: int) -> None:
        try:
            run, checkpoint_manager = (
                podrace.Run(self._run),
                checkpoints.CheckpointManager(self._run),
            )
            steps = [row["env_steps"] for row in run.metrics]
            sound = bool(run.summary and run.episodes) and steps == sorted(set(steps))
            for entry in checkpoint_manager.entries() if self._trainer.poll() is not None else ():
                state = checkpoints.read(entry.path).roles["agent"].state
                sound &= all(np.isfinite(it).all() for part in state for it in part.values())
                sound &= entry.env_steps in steps
        except podrace.PodraceError as error:
            print(error)
            sound = False
        self._note(fault, "Unreadable run", not sound)
        self._note(fault, "Lost checkpoint", self._saved() < saved)
        self.table[fault]["Planted"] += 1

    def _inspect_machine(self, fault: str) -> None:
        deadline = time.monotonic() + 60
        while (orphans := self._marked()) and time.monotonic() < deadline:
            time.sleep(0.2)
        self._note(fault, "Orphans", len(orphans))
        for orphan in orphans:
            with contextlib.suppress(psutil.Error):
                orphan.kill()
        before, self._segments = self._segments, set(_SHM.iterdir())
        self._note(fault, "Leaked segments", len(self._segments - before))

    def _marked(self) -> list[psutil.Process]:
        found = psutil.process_iter(["environ"])
        return [it for it in found if (it.info["environ"] or {}).get(_MARK) == str(self._folder)]

    def _note(self, fault: str, check: str, failures: int) -> None:
        self.table[fault][check] += failures
        if failures:
            print(f"{check} after {fault}:\n{self._output()}", flush=True)

    def _goes_on(self) -> bool:
        """Wait for two more checkpoints: the first may be of a round from before the fault."""
        saved = self._saved()
        return self._wait(lambda: self._saved() > saved + 40)

    def _wait(self, condition: Callable[[], bool | None]) -> bool:
        """Return False if the trainer ends first."""
        deadline = time.monotonic() + _DEADLINE_S
        while self._trainer.poll() is None and time.monotonic() < deadline:
            if condition():
                return True
            time.sleep(0.05)
        return False

    def _kill(self) -> None:
        self._trainer.kill()
        self._trainer.wait()

    def _saved(self) -> int:
        return max(
            (it.env_steps for it in checkpoints.CheckpointManager(self._run).entries()), default=0
        )

    def _restarts(self) -> int:
        log = self._run / FAULTS
        return log.read_text().count("--- Restart") if log.exists() else 0

    def _output(self) -> str:
        return (self._folder / "output").read_text()[-2000:]


def _words(process: psutil.Process) -> list[str]:
    with contextlib.suppress(psutil.Error):
        return process.cmdline()
    return []


def with_own_disks(folder: Path) -> list[str]:
    """Return a command's prefix that gives it a small disk and a small /dev/shm, if one works."""
    mounts = 'mount -t tmpfs -o size=48m disk "$0" && mount -t tmpfs -o size=1m shm /dev/shm'
    prefix = ["unshare", "-Urm", "sh", "-c", f'{mounts} && exec "$@"', str(folder / "disk")]
    works = shutil.which("unshare") and not subprocess.call([*prefix, "true"])
    return prefix if works else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside is None:
        with tempfile.TemporaryDirectory() as name:
            Path(name, "disk").mkdir()
            again = [sys.executable, "-m", "benchmarks.faults", *sys.argv[1:], "--inside", name]
            sys.exit(subprocess.call([*with_own_disks(Path(name)), *again], cwd=ROOT))

    print_machine()
    own_disk = (options.inside / "disk").is_mount()
    campaign = Campaign(options.inside, options.seed, own_disk)
    for life, done in enumerate(range(0, options.faults, FAULTS_PER_START)):
        faults = min(FAULTS_PER_START, options.faults - done)
        campaign.live(faults - 1, [*ENDINGS][life % len(ENDINGS)])
    ending = campaign.finish()
    table = {it: campaign.table[it] for it in (*IN_ENV, *OF_WORKERS, *ENDINGS)}
    table["All"] = sum(table.values(), Counter())
    columns = "Planted", *CHECKS
    print_table(
        f"Seed {options.seed}, with {'a tmpfs' if own_disk else 'a file-size limit'} for the full "
        f"disk; {ending}",
        ["Fault", *columns],
        [[fault, *(counts[it] for it in columns)] for fault, counts in table.items()],
    )
    sys.exit(any(table["All"][check] for check in CHECKS))


if __name__ == "__main__":
    main()
