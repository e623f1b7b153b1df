"""The example game in the real engine, and a scripted game that sends whatever a test wants."""

import contextlib
import json
import shutil
import socket
import struct
import threading

import psutil
import pytest

from podrace.config.layers import python_layer, target_layer
from podrace.config.resolve import resolve
from podrace.core.heartbeat import Heartbeat
from podrace.envs.external.ports import free_address
from podrace.envs.factories.base import EnvRequest
from podrace.godot.factory import GodotFactory
from tests.support import ROOT, alive

EXAMPLE = ROOT / "examples/godot"
needs_godot = pytest.mark.skipif(
    not shutil.which("godot3-server"), reason="It needs Debian's package godot3-server"
)


def factory_for(game, kwargs=None, **settings):
    settings["env"] = settings.get("env", {}) | {"kwargs": kwargs or {}}
    return GodotFactory(resolve([target_layer(f"godot:{game}"), python_layer("test", settings)]))


def open_games(game=EXAMPLE, kwargs=None, count=1, **settings):
    factory = factory_for(game, kwargs, **settings)
    return contextlib.closing(factory.make(EnvRequest(count, 0, Heartbeat())))


def engines(parent=None):
    """Return the running engines that this process, or `parent`, started."""
    found = []
    for process in psutil.Process(parent).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.name().startswith("godot") and alive(process):
                found.append(process)
    return found


def frame(message):
    data = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack("<I", len(data)) + data


class Raw(bytes):
    """An answer that is sent with no length before it."""


@contextlib.contextmanager
def scripted_game(*answers, **kwargs):
    """Yield an env, and the requests that its game in the "editor" has received.

    The game gives the answers in turn, and hangs up at the first request that has none.
    """
    port = free_address(None).port
    requests = []

    def play(connection):
        remaining = list(answers)
        with connection, connection.makefile("rb") as stream, contextlib.suppress(ConnectionError):
            while header := stream.read(4):
                requests.append(json.loads(stream.read(*struct.unpack("<I", header))))
                if requests[-1]["type"] == "handshake":
                    continue
                if not remaining:
                    return
                answer = remaining.pop(0)
                connection.sendall(answer if isinstance(answer, Raw) else frame(answer))

    with open_games("", {"editor_port": port, "timeout_s": 10} | kwargs) as env:
        game = threading.Thread(target=play, args=[socket.create_connection(("127.0.0.1", port))])
        game.start()
        yield env, requests
    game.join()
