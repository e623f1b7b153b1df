"""One Unity player, launched here or playing in the Editor, and the conversation with it."""

import contextlib
import importlib.metadata
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from google.protobuf.message import DecodeError

from podrace.core.child_processes import NO_CTRL_C, fate, kill_descendants, kill_group
from podrace.core.errors import ContractError, EnvError, InputError
from podrace.unity import messages
from podrace.unity.grpc_server import UNREADABLE, GrpcServer
from podrace.unity.messages import Message
from podrace.unity.options import UnityOptions

_NAP_S = 0.1
_GOODBYE_S, _QUIT_S = 1.0, 10.0
_LOG_TAIL_BYTES = 1500


class PlayerLost(EnvError):
    """It crashed, quit or stopped answering, and another might not."""


class PlayerQuit(PlayerLost):
    """It said that it was leaving."""


class Player:
    def __init__(
        self, number: int, build: Path | None, options: UnityOptions, waiting: Callable[[], None]
    ) -> None:
        """Listen, and launch the `build`. `waiting` is called often for as long as a wait lasts."""
        self.name = f"Unity player {number}" if build else "The Unity Editor"
        self._options, self._waiting = options, waiting
        port = options.base_port and options.base_port + number if build else options.editor_port
        self._line = GrpcServer(port, options.max_message_mb * 10**6)
        self._process: psutil.Popen | None = None
        self._scratch = contextlib.ExitStack()
        self._greeted = self._dismissed = False
        try:
            if build is None:
                print(f"Listening on port {port}. Press Play in the Unity Editor.", file=sys.stderr)
            else:
                self._launch(number, build)
        except BaseException:
            self.close()
            raise

    def greet(self, seed: int) -> Any:
        """Shake hands, and return the player's greeting. It then waits to be reset."""
        greeting = self.receive().greeting
        if (theirs := greeting.communication_version).split(".")[0] != messages.VERSION[0]:
            raise InputError(
                f"{self.name} speaks version {theirs or '0'!r} of the protocol, and podrace speaks "
                f"{messages.VERSION}. Use version 1 to 4 of the package com.unity.ml-agents."
            )
        welcome = {
            "seed": seed,
            "communication_version": messages.VERSION,
            "package_version": f"podrace {importlib.metadata.version('podrace')}",
            "capabilities": {name: name != "analytics" for name in messages.CAPABILITIES},
            "num_areas": self._options.num_areas,
        }
        self.send(Message(input={"welcome": welcome}))
        self._greeted = True
        self.receive()
        return greeting

    def send(self, message: Any) -> None:
        message.header.status = messages.OK
        self._line.send(message.SerializeToString())

    def receive(self) -> Any:
        """Naps are counted, and not the clock, so a suspended machine does not look like a hang."""
        naps = 0
        while (data := self._line.receive(_NAP_S)) is None:
            self._waiting()
            naps += 1
            if self._process is not None and (status := self._process.poll()) is not None:
                raise self._lost(fate(status))
            if naps * _NAP_S >= self._options.timeout_wait:
                raise self._lost(self._silence())
        if data == UNREADABLE:
            if self._has_died():
                raise self._lost("died in the middle of a message")
            raise ContractError(
                f"{self.name} sent a message of over {self._options.max_message_mb} MB, or only a "
                "part of one. If its observations are that large, raise env.kwargs.max_message_mb"
            )
        try:
            message = Message.FromString(data)
        except DecodeError:
            raise ContractError(f"{self.name} sent a message that is not ML-Agents'") from None
        if message.header.status == messages.QUIT:
            raise PlayerQuit(f"{self.name} was stopped.")
        if message.header.status != messages.OK:
            raise ContractError(f"{self.name} sent a message with status {message.header.status}")
        return message.output

    def cpu_s(self) -> float:
        with contextlib.suppress(psutil.Error):
            return sum(self._process.cpu_times()[:2]) if self._process else 0.0
        return 0.0

    def dismiss(self) -> None:
        """Tell it to quit, so that `close` can wait for that in place of killing it."""
        if self._dismissed:
            return
        alive = self._process is None or self._process.poll() is None
        self._dismissed = alive and self._line.say_goodbye(_GOODBYE_S)

    def close(self) -> None:
        process, self._process = self._process, None
        try:
            if process is not None and self._dismissed:
                with contextlib.suppress(psutil.TimeoutExpired):
                    process.wait(min(_QUIT_S, self._options.timeout_wait))
        finally:
            if process is not None and process.poll() is None:
                kill_descendants(process.pid)
                kill_group(process.pid)
                with contextlib.suppress(psutil.Error):
                    process.kill()
                process.wait()
            self._line.close()
            self._dismissed = True
            self._scratch.close()

    def _launch(self, number: int, build: Path) -> None:
        options = self._options
        scratch = options.log_folder or self._scratch.enter_context(
            tempfile.TemporaryDirectory(prefix="podrace-", ignore_cleanup_errors=True)
        )
        self._log = Path(scratch).absolute() / f"Player-{number}.log"
        headless = options.no_graphics or (options.no_graphics_monitor and number > 0)
        arguments = ["-nographics", "-batchmode"] * headless
        arguments += ["--mlagents-port", str(self._line.port)]
        if "-logfile" not in map(str.lower, options.args):
            arguments += ["-logFile", os.fspath(self._log)]
        output = None if options.show_output else subprocess.DEVNULL
        try:
            self._log.parent.mkdir(parents=True, exist_ok=True)
            self._process = psutil.Popen(
                [build, *arguments, *options.args],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                creationflags=NO_CTRL_C,
            )
        except OSError as error:
            raise InputError(f"{build} cannot be started: {error}.") from None

    def _has_died(self) -> bool:
        """A player whose message was refused leaves too, but not by a signal.

        A script that wraps it gives a signal as a status above 128, and Windows as a larger one.
        """
        with contextlib.suppress(psutil.TimeoutExpired):
            return self._process is not None and not 0 <= (self._process.wait(1.0) or 0) <= 128
        return False

    def _silence(self) -> str:
        limit = f"in {self._options.timeout_wait:g} s (see --timeout-wait)"
        if self._greeted:
            return f"did not answer {limit}"
        return (
            f"did not connect {limit}. It needs an agent whose Behavior Type is Default, and on a "
            "machine with no display, --no-graphics"
        )

    def _lost(self, what: str) -> PlayerLost:
        tail = ""
        with contextlib.suppress(OSError, AttributeError), self._log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            tail = log.read().decode(errors="replace").strip()
        return PlayerLost(f"{self.name} {what}." + f"\nIts log ends:\n{tail}" * bool(tail))
