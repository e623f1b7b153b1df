"""Reads what a launcher, such as Slurm, tells each learner host that it starts."""

import contextlib
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from podrace.config.cluster import split_address
from podrace.core.errors import InputError

LEADER = "PODRACE_LEADER"
RANK = "PODRACE_RANK"
SECRET = "PODRACE_SECRET"
_SIZE_VARIABLES = {
    RANK: None,
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "SLURM_PROCID": "SLURM_STEP_NUM_TASKS",
}
"""For each variable that gives a process's rank, the one that gives the number of processes."""


class LaunchInfo(NamedTuple):
    """What a learner host needs in order to find the others."""

    rank: int
    leader: tuple[str, int]
    """The host and the port on which host 0 listens."""
    secret: bytes

    def to_variables(self) -> dict[str, str]:
        """Return the environment from which `read_launch_info` reads this back."""
        return {
            RANK: str(self.rank),
            LEADER: format_address(*self.leader),
            SECRET: self.secret.decode(),
        }


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_launched() -> bool:
    """Return whether a launcher seems to have given this process a rank."""
    return any(name in os.environ for name in _SIZE_VARIABLES)


def is_explicit_follower() -> bool:
    """Return whether podrace's own variables make this a follower, whatever the settings say."""
    return LEADER in os.environ and os.environ.get(RANK, "0").strip("0") != ""


def read_launch_info(hosts: int | None) -> LaunchInfo | None:
    """Return None if no launcher started this process. `hosts` is how many the run needs."""
    for rank_variable, size_variable in _SIZE_VARIABLES.items():
        # A Slurm batch script has a rank too, but only a step of `srun` has a size.
        if rank_variable in os.environ and (size_variable is None or size_variable in os.environ):
            break
    else:
        return None
    if size_variable and hosts and (size := os.environ[size_variable]) != str(hosts):
        raise InputError(f"{size_variable} is {size}. Start {hosts} tasks, one for each host.")
    rank = os.environ[rank_variable]
    if not rank.isdecimal() or int(rank) >= (hosts or 2**31):
        raise InputError(f"{rank_variable} must number the hosts from 0; it is {rank!r}.")
    secret = os.environ.get(SECRET, "").encode()
    return LaunchInfo(rank=int(rank), leader=_leader_address(), secret=secret)


def local_secret() -> bytes:
    """Return random bytes that only this user's processes can read, for hosts on loopback."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "podrace"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as candidate:
            candidate.write(os.urandom(32))
            with contextlib.suppress(FileExistsError):  # The first process to link its file wins.
                os.link(candidate.name, folder / "secret")
        return (folder / "secret").read_bytes()
    except OSError as error:
        raise InputError(
            f"{folder} cannot hold a secret ({error.strerror}). Set {SECRET}."
        ) from None


def _leader_address() -> tuple[str, int]:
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
