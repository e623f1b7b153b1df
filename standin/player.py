"""The player's main loop: Unity's side of the ML-Agents protocol."""

import time
from typing import NoReturn

from standin import games
from standin.actions import read_actions
from standin.connection import Connection
from standin.encoding import Encoder
from standin.errors import ProtocolError, Stop
from standin.faults import FaultInjector
from standin.journal import Journal
from standin.messages import CAPABILITIES, CLOSING, OK, QUIT, RESET, STEP, Message
from standin.model import INTERRUPTED, RUNNING, TERMINAL, Actions, Behavior, Game, Records
from standin.options import Options
from standin.side_channels import AVERAGE, HISTOGRAM, MOST_RECENT, SUM, SideChannels
from standin.world import World

_HEADER_ONLY = Message(header={"status": OK}).SerializeToString()
_CLOSING_MESSAGE = Message(header={"status": CLOSING}).SerializeToString()
_COUNTER_NAMES = {RUNNING: "decisions", TERMINAL: "terminals", INTERRUPTED: "interruptions"}


class Player:
    """Runs one game for one trainer. `counts` holds the totals for the journal's last line."""

    def __init__(self, options: Options, journal: Journal) -> None:
        self.counts = dict.fromkeys(("steps", "resets", "actions", *_COUNTER_NAMES.values()), 0)
        self._options = options
        self._journal = journal
        self._channels = SideChannels(journal)
        self._fault = FaultInjector(options, journal)

    def play(self) -> NoReturn:
        """Exchange messages with the trainer until `Stop` or `ProtocolError` is raised."""
        options = self._options
        self._fault.before_connecting()
        connection = Connection(options.mlagents_port, options.connect_wait_s)
        game, encoder = self._handshake(connection)
        reply = connection.exchange(_HEADER_ONLY)
        reports: list[Records] = []
        while True:
            if not reply.HasField("step"):
                raise ProtocolError("the reply has no rl_input")
            self._channels.receive(reply.step.side_channel)
            command = reply.step.command
            if command == RESET:
                waiting = sum(len(records.ids) for records in reports if records.ending == RUNNING)
                self._journal.write("reset", step=self.counts["steps"], waiting=waiting)
                self.counts["resets"] += 1
                reports = game.reset() or self._advance(game, {})
            elif command == QUIT:
                raise Stop("QUIT command")
            elif command != STEP or not self.counts["resets"]:
                raise ProtocolError(f"command {command} is unknown or comes before any RESET")
            else:
                reports = self._advance(
                    game, read_actions(reply.step, reports, options.check_masks)
                )
            request = self._next_request(encoder, reports)
            reply = connection.exchange(request)
            if request == _CLOSING_MESSAGE:
                raise Stop("fault: quit")

    def _handshake(self, connection: Connection) -> tuple[Game, Encoder]:
        options = self._options
        player_info = {
            "name": "AcademySingleton",
            "communication_version": options.communication_version,
            "package_version": options.package_version,
            "capabilities": dict.fromkeys(CAPABILITIES, True),
        }
        request = Message(header={"status": OK}, output={"initialization": player_info})
        reply = connection.first_exchange(request.SerializeToString())
        if not reply.HasField("initialization"):
            raise ProtocolError("the first reply has no rl_initialization_input")
        trainer_info = reply.initialization
        capabilities = [name for name in CAPABILITIES if getattr(trainer_info.capabilities, name)]
        self._journal.write(
            "handshake",
            seed=trainer_info.seed,
            num_areas=trainer_info.num_areas,
            communication_version=trainer_info.communication_version,
            package_version=trainer_info.package_version,
            capabilities=capabilities,
        )
        world = World(options, trainer_info.seed, trainer_info.num_areas, self._channels)
        return games.make(world), Encoder(options, capabilities)

    def _advance(self, game: Game, actions: dict[Behavior, Actions]) -> list[Records]:
        """Tick until some agent has something to report: Unity sends no empty messages."""
        self.counts["actions"] += sum(len(rows.discrete) for rows in actions.values())
        while True:
            self._simulate_tick_cost()
            if reports := game.step(actions):
                return reports
            actions = {}

    def _simulate_tick_cost(self) -> None:
        if self._options.step_cost_ms:
            until = time.thread_time() + self._options.step_cost_ms / 1000
            while time.thread_time() < until:
                pass
        if self._options.physics_ms:
            time_scale = min(max(self._channels.time_scale, 0.01), 100)  # Unity's upper limit
            time.sleep(self._options.physics_ms / 1000 / time_scale)

    def _next_request(self, encoder: Encoder, reports: list[Records]) -> bytes:
        step = self.counts["steps"]
        if self._options.stats_every and step % self._options.stats_every == 0:
            self._record_stats(step)
        request = self._fault.apply(encoder.message(reports, self._channels.drain()), step)
        self.counts["steps"] += 1
        for records in reports:
            self.counts[_COUNTER_NAMES[records.ending]] += len(records.ids)
        return request

    def _record_stats(self, step: int) -> None:
        record = self._channels.record
        for value in (1, 3):
            record("StandIn/Average", value, AVERAGE)
            record("StandIn/Sum", value, SUM)
            record("StandIn/Histogram", value, HISTOGRAM)
        record("StandIn/Most Recent", step, MOST_RECENT)
        for name in self._channels.parameters:
            record(f"StandIn/Parameter/{name}", self._channels.sample(name))
