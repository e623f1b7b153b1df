"""What a launcher, such as Slurm, tells each learner host that it starts."""

import contextlib
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from podrace.config.cluster import split_address
from podrace.core.errors import InputError

LEADER, RANK, SECRET = "PODRACE_LEADER", "PODRACE_RANK", "PODRACE_SECRET"
_RANKS = {
    RANK: None,
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "SLURM_PROCID": "SLURM_STEP_NUM_TASKS",
}
"""The variables that give a process's number, and how many there are."""


class Post(NamedTuple):
    rank: int
    leader: tuple[str, int]
    secret: bytes


def is_launched() -> bool:
    return any(name in os.environ for name in _RANKS)


def named_as_follower() -> bool:
    """Such a process needs no settings to know that it is one."""
    return LEADER in os.environ and os.environ.get(RANK, "0").strip("0") != ""


def find_post(hosts: int | None) -> Post | None:
    """Return None if no launcher started this process. `hosts` is how many the run needs."""
    variables = os.environ
    # A Slurm batch script has a rank too, but only a step of `srun` has a count.
    name = next((it for it, size in _RANKS.items() if {it, size or it} <= variables.keys()), None)
    if name is None:
        return None
    if (size := _RANKS[name]) and hosts and variables[size] != str(hosts):
        raise InputError(f"{size} is {variables[size]}. Start {hosts} tasks, one for each host.")
    if not variables[name].isdecimal() or int(variables[name]) >= (hosts or 2**31):
        raise InputError(f"{name} must number the hosts from 0; it is {variables[name]!r}.")
    return Post(int(variables[name]), _leader(), variables.get(SECRET, "").encode())


def _leader() -> tuple[str, int]:
    variables = os.environ
    if LEADER not in variables and {"SLURM_STEP_NODELIST", "SLURM_JOB_ID"} <= variables.keys():
        # The first of node[07-09,12],other is node07.
        first = re.sub(r"\[(\d+)[^\]]*\]", r"\1", variables["SLURM_STEP_NODELIST"]).split(",")[0]
        step = int(variables["SLURM_JOB_ID"]) * 16 + int(variables.get("SLURM_STEP_ID", 0))
        return first, 20_000 + step % 10_000
    try:
        return split_address(variables.get(LEADER, ""))
    except ValueError:
        raise InputError(f"Set {LEADER} to a HOST:PORT on which host 0 may listen.") from None


def own_secret() -> bytes:
    """Return a random text that only this user's processes can read, for hosts on loopback."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "podrace"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as fresh:
            fresh.write(os.urandom(32))
            with contextlib.suppress(FileExistsError):
                os.link(fresh.name, folder / "secret")
        return (folder / "secret").read_bytes()
    except OSError as error:
        raise InputError(
            f"{folder} cannot hold a secret ({error.strerror}). Set {SECRET}."
        ) from None
