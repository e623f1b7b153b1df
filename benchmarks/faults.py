"""A seeded campaign of faults on one run, which is resumed whenever a fault ends it. Linux only."""

import argparse
import contextlib
import itertools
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
from benchmarks.crashing_run import CRASH_POINTS
from benchmarks.faulty_env import REQUEST_FILE, request_fault
from benchmarks.harness import ROOT, print_machine, print_table
from podrace.runs import checkpoints
from podrace.runs.logs import FAULTS

ENV_FAULTS = "exception", "NaN observation", "infinite reward"
WORKER_FAULTS = "segfault", "exit", "hang", "worker killed"
FATAL_FAULTS = {
    "trainer killed": -signal.SIGKILL,
    "trainer killed in mid-save": -signal.SIGKILL,
    "trainer killed, newest checkpoint damaged": -signal.SIGKILL,
    "full disk": 1,
    "NaN that stops the run": 1,
}
"""The faults that end the trainer, and the exit status that each should give."""
FAULTS_PER_START = 8
CHECKS = "Wrong outcome", "Unreadable run", "Lost checkpoint", "Orphans", "Leaked segments"
_MARKER_VARIABLE = "PODRACE_CAMPAIGN"
"""Set in the trainer's environment, so that the processes that it leaves behind can be found."""
_CRASH_FILE = "crash point"
_DEADLINE_S = 600
_SHM = Path("/dev/shm")


class Campaign:
    """Injects faults into one run, and counts in `table` the checks that fail after each."""

    def __init__(self, folder: Path, seed: int, own_disk: bool) -> None:
        self._folder = folder
        self._rng = random.Random(seed)
        self._own_disk = own_disk
        self._run = folder / "disk/run"
        self._filler_file = folder / "disk/filler"
        self._segments = set(_SHM.iterdir())
        self.table: dict[str, Counter[str]] = defaultdict(Counter)
        settings = {
            "env": {
                "id": "benchmarks.faulty_env:FaultyEnv",
                "kwargs": {"request_folder": str(folder), "sleep_s": 0.01},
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

    def run_trainer(self, survivable: int, ending: str) -> None:
        """Start or resume the trainer, inject `survivable` faults, then the fatal `ending`."""
        rng = self._rng
        stops_on_nan = ending == "NaN that stops the run"
        workers, inference = rng.choices(
            [(1, "central"), (2, "central"), (1, "local"), (0, "auto")], [3, 4, 2, 1]
        )[0]
        kinds = ["exception"] if stops_on_nan else list(ENV_FAULTS)
        if workers:
            kinds += WORKER_FAULTS
        faults = [(rng.choice(kinds), rng.random()) for _ in range(survivable)]
        choice = rng.random()
        self._start(
            f"layout.workers={workers}",
            f"layout.inference={inference}",
            f"faults.non_finite={'stop' if stops_on_nan else 'restart'}",
        )
        try:
            was_training = self._keeps_training()
            for fault, chance in faults:
                self._record(
                    fault, "Wrong outcome", not (was_training and self._survives(fault, chance))
                )
                self._inspect_run(fault, self._saved_steps())
            saved_steps = self._saved_steps()
            self._inject_fatal(ending, choice)
            self._wait_for_exit()
            wrong = not was_training or self._trainer.poll() != FATAL_FAULTS[ending]
            self._record(ending, "Wrong outcome", wrong)
        finally:
            self._kill()
        self._inspect_run(ending, saved_steps)
        self._inspect_machine(ending)
        self._filler_file.unlink(missing_ok=True)
        if "damaged" in ending:
            newest = checkpoints.CheckpointManager(self._run).entries()[-1].path
            os.truncate(newest, int(newest.stat().st_size * choice))
        survived = [fault for fault, _ in faults]
        print(f"{workers} workers, {inference}: {survived}, {ending}", flush=True)

    def finish(self) -> str:
        """Resume the run once more with no fault, and return a sentence on how it ended."""
        self._start(
            "layout.workers=0", "layout.inference=auto", f"stop.steps={self._saved_steps() + 64}"
        )
        self._wait_for_exit()
        self._kill()
        summary = podrace.Run(self._run).summary
        if self._trainer.returncode or summary["status"] != "finished":
            sys.exit(f"The run could not be finished:\n{self._output()}")
        return f"the run then finished, at {summary['env_steps']:,} steps"

    def _start(self, *settings: str) -> None:
        for leftover in (REQUEST_FILE, _CRASH_FILE):
            (self._folder / leftover).unlink(missing_ok=True)
        if self._run.exists():
            command = ["resume", self._run]
        else:
            command = ["train", self._folder / "config.yaml", "--run-dir", self._run]
        command += [word for setting in settings for word in ("--set", setting)]
        with (self._folder / "output").open("w") as output:
            self._trainer = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "benchmarks.crashing_run",
                    self._folder / _CRASH_FILE,
                    *command,
                ],
                cwd=ROOT,
                env=os.environ | {_MARKER_VARIABLE: str(self._folder)},
                stdout=output,
                stderr=output,
            )

    def _survives(self, fault: str, chance: float) -> bool:
        before = self._restarts()
        time.sleep(chance * 0.2)
        if fault == "worker killed":
            children = psutil.Process(self._trainer.pid).children()
            workers = [
                child for child in children if "--multiprocessing-fork" in _command_line(child)
            ]
            workers[int(chance * len(workers))].kill()
        else:
            request_fault(self._folder, fault)
        return self._wait(lambda: self._restarts() > before) and self._keeps_training()

    def _inject_fatal(self, ending: str, chance: float) -> None:
        time.sleep(chance * 0.2)
        if "mid-save" in ending:
            (self._folder / _CRASH_FILE).write_text(CRASH_POINTS[int(chance * len(CRASH_POINTS))])
        elif "killed" in ending:
            self._kill()
        elif "NaN" in ending:
            request_fault(self._folder, "NaN observation")
        elif self._own_disk:
            self._wait(self._fill_disk)
        else:
            resource.prlimit(self._trainer.pid, resource.RLIMIT_FSIZE, (1000, 1000))

    def _fill_disk(self) -> None:
        """Fill the disk. Call this repeatedly, as the trainer frees the room of old checkpoints."""
        with contextlib.suppress(OSError), self._filler_file.open("ab", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))

    def _inspect_run(self, fault: str, saved_steps: int) -> None:
        try:
            run = podrace.Run(self._run)
            steps = [row["env_steps"] for row in run.metrics]
            is_valid = bool(run.summary and run.episodes) and steps == sorted(set(steps))
            if self._trainer.poll() is not None:  # A live trainer may delete a checkpoint.
                for entry in checkpoints.CheckpointManager(self._run).entries():
                    is_valid &= _is_finite(entry.path) and entry.env_steps in steps
        except podrace.PodraceError as error:
            print(error)
            is_valid = False
        self._record(fault, "Unreadable run", not is_valid)
        self._record(fault, "Lost checkpoint", self._saved_steps() < saved_steps)
        self.table[fault]["Planted"] += 1

    def _inspect_machine(self, fault: str) -> None:
        deadline = time.monotonic() + 60
        while (orphans := self._own_processes()) and time.monotonic() < deadline:
            time.sleep(0.2)
        self._record(fault, "Orphans", len(orphans))
        for orphan in orphans:
            with contextlib.suppress(psutil.Error):
                orphan.kill()
        before = self._segments
        self._segments = set(_SHM.iterdir())
        self._record(fault, "Leaked segments", len(self._segments - before))

    def _own_processes(self) -> list[psutil.Process]:
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(_MARKER_VARIABLE) == str(self._folder)
        ]

    def _record(self, fault: str, check: str, failures: int) -> None:
        self.table[fault][check] += failures
        if failures:
            print(f"{check} after {fault}:\n{self._output()}", flush=True)

    def _keeps_training(self) -> bool:
        """Wait for two more checkpoints: the first may be of a round from before the fault."""
        saved_steps = self._saved_steps()
        return self._wait(lambda: self._saved_steps() > saved_steps + 40)

    def _wait(self, condition: Callable[[], bool | None]) -> bool:
        """Wait for a condition. Return False if the trainer ends or the deadline passes first."""
        deadline = time.monotonic() + _DEADLINE_S
        while self._trainer.poll() is None and time.monotonic() < deadline:
            if condition():
                return True
            time.sleep(0.05)
        return False

    def _wait_for_exit(self) -> None:
        self._wait(lambda: False)

    def _kill(self) -> None:
        self._trainer.kill()
        self._trainer.wait()

    def _saved_steps(self) -> int:
        entries = checkpoints.CheckpointManager(self._run).entries()
        return max((entry.env_steps for entry in entries), default=0)

    def _restarts(self) -> int:
        log = self._run / FAULTS
        return log.read_text().count("--- Restart") if log.exists() else 0

    def _output(self) -> str:
        return (self._folder / "output").read_text()[-2000:]


def _is_finite(checkpoint: Path) -> bool:
    state = checkpoints.read(checkpoint).roles["agent"].state
    return all(np.isfinite(array).all() for arrays in state for array in arrays.values())


def _command_line(process: psutil.Process) -> list[str]:
    with contextlib.suppress(psutil.Error):
        return process.cmdline()
    return []


def private_mounts_prefix(folder: Path) -> list[str]:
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
            sys.exit(subprocess.call([*private_mounts_prefix(Path(name)), *again], cwd=ROOT))

    print_machine()
    own_disk = (options.inside / "disk").is_mount()
    campaign = Campaign(options.inside, options.seed, own_disk)
    endings = itertools.cycle(FATAL_FAULTS)
    for injected in range(0, options.faults, FAULTS_PER_START):
        faults = min(FAULTS_PER_START, options.faults - injected)
        campaign.run_trainer(survivable=faults - 1, ending=next(endings))
    ending = campaign.finish()
    table = {fault: campaign.table[fault] for fault in (*ENV_FAULTS, *WORKER_FAULTS, *FATAL_FAULTS)}
    table["All"] = sum(table.values(), Counter())
    columns = "Planted", *CHECKS
    print_table(
        f"Seed {options.seed}, with {'a tmpfs' if own_disk else 'a file-size limit'} for the full "
        f"disk; {ending}",
        ["Fault", *columns],
        [[fault, *(counts[column] for column in columns)] for fault, counts in table.items()],
    )
    sys.exit(any(table["All"][check] for check in CHECKS))


if __name__ == "__main__":
    main()
