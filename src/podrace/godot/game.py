"""One running Godot game: its command line, and the order of its messages."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from podrace.core.errors import ContractError, EnvError
from podrace.envs.external.ports import Address
from podrace.envs.external.process import (
    LaunchSettings,
    SimulatorLost,
    SimulatorProcess,
    SimulatorQuit,
)
from podrace.godot import messages
from podrace.godot.messages import AgentDescription, Message, Reply
from podrace.godot.options import GodotOptions
from podrace.godot.server import Disconnected, Oversized, TcpServer
from podrace.godot.spaces import CAMERA_ADVICE, has_images


class GodotGame(SimulatorProcess):
    """Speaks the protocol of the plugin's Sync node."""

    editor_prompt = "Press Play in the Godot editor."
    port_advice = (
        "Stop the other trainer, or choose another env.kwargs.base_port or editor_port. With no "
        "base_port, free ports are found."
    )
    log_name = "Game"
    prints_its_log = True
    needs_seed_to_launch = True

    def __init__(
        self,
        settings: LaunchSettings,
        options: GodotOptions,
        project_arguments: Sequence[str],
        index: int,
        seed: int | None,
    ) -> None:
        """Without a `seed`, the game is launched only by its first reset."""
        name = f"Godot game {index}" if settings.executable else "The game in the Godot editor"
        super().__init__(name, index, settings)
        self.seed = seed
        self.agents: list[AgentDescription] = []
        """It is filled before the first reply is returned."""
        self._options = options
        self._project_arguments = project_arguments
        self._was_greeted = False
        self._has_replied = False
        self._expected_type = "env_info"

    def send_reset(self, seed: int) -> None:
        """A game takes a seed only when it is launched, so later seeds are ignored."""
        if self.seed is None:
            self.seed = seed
            self.launch()
        if self._was_greeted:
            self._expected_type = "reset"
        else:
            self._send(messages.HANDSHAKE)
            self._send({"type": "env_info"})
            self._was_greeted = True
        self._send({"type": "reset"})

    def send_actions(self, actions: list[Any]) -> None:
        self._expected_type = "step"
        self._send({"type": "action", "action": actions})

    def receive(self) -> Reply:
        """Return the answer to the last reset or actions."""
        try:
            if not self.agents:
                self.agents = messages.read_agents(self._receive_message())
                self._expected_type = "reset"
            reply = messages.read_reply(self._receive_message(), len(self.agents))
        except ContractError as error:
            raise ContractError(f"{self.name} cannot be read: {error}") from None
        except SimulatorLost as error:
            if self._has_replied or isinstance(error, SimulatorQuit):
                raise
            raise self._failed_to_start(error) from None
        self._has_replied = True
        return reply

    def _receive_message(self) -> Message:
        try:
            return super().receive()
        except Disconnected:
            if self.settings.executable is None:
                raise SimulatorQuit(f"{self.name} was stopped.") from None
            raise self._lost(self._describe_disconnection()) from None
        except Oversized as error:
            raise ContractError(
                f"it announced a message of {error.size / 10**6:,.1f} MB, and the limit is "
                f"{self._options.max_message_mb} MB. If its observations are that large, raise "
                f"env.kwargs.max_message_mb. If not, its first bytes, {error.header!r}, are not "
                "the plugin's"
            ) from None

    def _failed_to_start(self, error: SimulatorLost) -> EnvError:
        """Return an error that causes no restart, because a new game would fail as this one did."""
        summary, _, log = str(error).partition("\n")
        if not self.agents:
            summary += " Its main scene needs a Sync node whose Control Mode is Training."
        elif any(map(has_images, self.agents)) and not self._options.show_window:
            summary += f" {CAMERA_ADVICE}."
        return EnvError(f"{summary}\n{log}".strip())

    def _send(self, message: Message) -> None:
        self._server.send(messages.encode(message))

    def _listen(self, address: Address) -> TcpServer:
        return TcpServer(address, self._options.max_message_mb * 10**6, self.settings.timeout_s)

    def _arguments(self, port: int, log: Path) -> list[str]:
        """The engine reads `--name value`, and the plugin reads `--name=value`."""
        options = self._options
        arguments = list(self._project_arguments)
        if options.fixed_fps:
            arguments += ["--fixed-fps", str(options.fixed_fps)]
        if not options.show_window:
            arguments += ["--disable-render-loop", "--headless"]
        arguments += [f"--port={port}", f"--env_seed={self.seed}"]
        if options.action_repeat:
            arguments.append(f"--action_repeat={options.action_repeat}")
        if options.speedup:
            arguments.append(f"--speedup={options.speedup:g}")
        return [*arguments, *options.args]

    def _decode(self, data: bytes) -> Message:
        return messages.decode(data, self._expected_type)

    def _describe_timeout(self) -> str:
        verb = "answer" if self.agents else "connect"
        return f"did not {verb} in {self.settings.timeout_s:g} s (see env.kwargs.timeout_s)"
