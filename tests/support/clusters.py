"""Ray nodes and learner hosts on this machine."""

import contextlib
import ipaddress
import socket

import psutil
import yaml

from tests.support import python, settings


def kill_node(node):
    for process in node.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def addresses(processes):
    """Return those that the processes listen on or are connected to."""
    found = set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            for it in process.net_connections():
                ends = [it.laddr] if it.status == psutil.CONN_LISTEN else [it.raddr]
                found.update(end.ip.removeprefix("::ffff:") for end in ends if end)
    return found


def only_loopback(processes):
    found = addresses(processes)
    return bool(found) and all(ipaddress.ip_address(it).is_loopback for it in found)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def config_file(path, env, **changes):
    path.write_text(yaml.safe_dump({"env": env} | settings(**changes)))
    return path


@contextlib.contextmanager
def hosts(*command, count=2, slurm=False):
    """Start podrace on each, as a launcher would."""
    shared = {"PODRACE_LEADER": free_address(), "JAX_NUM_CPU_DEVICES": "2"}
    shared |= {"SLURM_STEP_NUM_TASKS": str(count)} if slurm else {}
    rank = "SLURM_PROCID" if slurm else "PODRACE_RANK"
    started = [python("-m", "podrace", *command, env=shared | {rank: str(i)}) for i in range(count)]
    try:
        yield started
    finally:
        for process in started:
            process.kill()
            process.wait()
