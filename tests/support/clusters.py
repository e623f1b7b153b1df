"""Helpers for Ray nodes and learner hosts on this machine's loopback."""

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


def only_loopback(processes):
    """Return whether the processes use the network, and only its loopback addresses."""
    addresses = set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            for connection in process.net_connections():
                listens = connection.status == psutil.CONN_LISTEN
                if end := connection.laddr if listens else connection.raddr:
                    addresses.add(ipaddress.ip_address(end.ip.removeprefix("::ffff:")))
    return bool(addresses) and all(address.is_loopback for address in addresses)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def config_file(path, env, **changes):
    path.write_text(yaml.safe_dump({"env": env} | settings(**changes)))
    return path


@contextlib.contextmanager
def hosts(*command, slurm=False):
    """Start a podrace command on two learner hosts, as a launcher would."""
    variables = {"PODRACE_LEADER": free_address(), "JAX_NUM_CPU_DEVICES": "2"}
    if slurm:
        variables["SLURM_STEP_NUM_TASKS"] = "2"
    rank_variable = "SLURM_PROCID" if slurm else "PODRACE_RANK"
    processes = [
        python("-m", "podrace", *command, env=variables | {rank_variable: rank}) for rank in "01"
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
