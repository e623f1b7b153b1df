"""One Unity player, which is a build or the Editor: its command line and its messages."""

import importlib.metadata
import os
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from podrace.core.errors import ContractError, InputError
from podrace.core.steps import Samplers
from podrace.envs.external.ports import Address
from podrace.envs.external.process import LaunchSettings, SimulatorProcess, SimulatorQuit
from podrace.unity import messages, side_channels
from podrace.unity.grpc_server import UNREADABLE, GrpcServer
from podrace.unity.image_order import writes_planar_floats
from podrace.unity.messages import Message
from podrace.unity.options import UnityOptions


class UnityPlayer(SimulatorProcess):
    """Speaks ML-Agents' protocol. `receive` returns the `output` of each message."""

    editor_prompt = "Press Play in the Unity Editor."
    port_advice = (
        "Stop the other trainer. For a build, choose another --base-port, or give none and free "
        "ports are found."
    )

    def __init__(self, settings: LaunchSettings, options: UnityOptions, index: int) -> None:
        name = f"Unity player {index}" if settings.executable else "The Unity Editor"
        super().__init__(name, index, settings)
        self.handshake: Any = None
        """The player's versions and capabilities, once it has connected."""
        self._options = options
        self._side_channel = b""
        """The frames that go with the next message."""

    @property
    def planar_floats(self) -> bool:
        """Whether its uncompressed images are read channel by channel. It must have connected."""
        if self._options.planar_floats == "auto":
            return writes_planar_floats(self.handshake.package_version)
        return self._options.planar_floats

    @property
    def has_queued_frames(self) -> bool:
        return bool(self._side_channel)

    def exchange_handshake(self, seed: int, samplers: Samplers) -> None:
        """Wait for the player to connect, and give it its seed. It then waits to be reset."""
        handshake = self.receive().handshake
        version = handshake.communication_version
        if version.split(".")[0] != messages.VERSION[0]:
            raise InputError(
                f"{self.name} speaks version {version or '0'!r} of the protocol, and podrace "
                f"speaks {messages.VERSION}. Use version 1 to 4 of the package com.unity.ml-agents."
            )
        answer = {
            "seed": seed,
            "communication_version": messages.VERSION,
            "package_version": f"podrace {importlib.metadata.version('podrace')}",
            "capabilities": {name: name != "analytics" for name in messages.CAPABILITIES},
            "num_areas": self._options.num_areas,
        }
        self._send(Message(input={"handshake": answer}))
        self.handshake = handshake
        self.receive()
        self.seed = seed
        self._side_channel = side_channels.encode_engine_settings(self._options)
        self.queue_parameters(samplers)

    def queue_parameters(self, samplers: Samplers) -> None:
        """Send the samplers with the next message. The player then draws from them again."""
        if self.seed is not None:  # Otherwise they are sent with the handshake.
            self._side_channel += side_channels.encode_parameters(samplers, self.seed)

    def send_step(self, message: Any) -> None:
        """Send actions or a command, together with the queued side-channel frames."""
        message.input.step.SetInParent()
        message.input.step.side_channel = self._side_channel
        self._side_channel = b""
        self._send(message)

    def _send(self, message: Any) -> None:
        message.header.status = messages.OK
        self._server.send(message.SerializeToString())

    def _listen(self, address: Address) -> GrpcServer:
        return GrpcServer(address, self._options.max_message_mb * 10**6)

    def _arguments(self, port: int, log: Path) -> list[str]:
        options = self._options
        arguments = []
        if options.no_graphics or (options.no_graphics_monitor and self.index > 0):
            arguments += ["-nographics", "-batchmode"]
        arguments += ["--mlagents-port", str(port)]
        if "-logfile" not in map(str.lower, options.args):
            arguments += ["-logFile", os.fspath(log)]
        return [*arguments, *options.args]

    def _decode(self, data: bytes) -> Any:
        if data == UNREADABLE:
            if self._has_crashed():  # A player whose message is refused exits too, but normally.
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
            raise SimulatorQuit(f"{self.name} was stopped.")
        if message.header.status != messages.OK:
            raise ContractError(f"{self.name} sent a message with status {message.header.status}")
        return message.output

    def _describe_timeout(self) -> str:
        limit = f"in {self.settings.timeout_s:g} s (see --timeout-wait)"
        if self.handshake is not None:
            return f"did not answer {limit}"
        return (
            f"did not connect {limit}. It needs an agent whose Behavior Type is Default, and on a "
            "machine with no display, --no-graphics"
        )
