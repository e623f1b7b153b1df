"""Unity players that step at once, and report their agents by behavior, as whole arrays."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from podrace.core.errors import ContractError, EnvError, EnvStopped
from podrace.core.heartbeat import BEAT, CANCELLED, ENV, WIDTH, Heartbeat
from podrace.core.lessons import Samplers
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import RoleSpec
from podrace.core.steps import PLAYERS_CPU, Actions, Report, Restart, Statistic, Step
from podrace.envs.guard import Cancelled
from podrace.unity import messages, side_channels
from podrace.unity.agents import Agents, Rows
from podrace.unity.behavior import Behavior, split_name
from podrace.unity.messages import Message
from podrace.unity.options import UnityOptions
from podrace.unity.player import Player, PlayerLost, PlayerQuit

_CPU_EVERY_S = 0.1


@dataclass
class _Seat:
    """All that is known of one player since it was launched."""

    player: Player
    agents: Agents
    seed: int | None = None
    greeting: Any = None
    brains: dict[str, Any] = field(default_factory=dict)
    names: dict[str, tuple[str, int]] = field(default_factory=dict)
    outgoing: bytes = b""
    asked: list[tuple[str, str, slice]] = field(default_factory=list)
    """Each full name that waits for actions, its role, and its rows among the role's."""
    cpu_s: float | None = None


class Players:
    """An env is a player, and an env step is one message from it, whichever agents that holds."""

    def __init__(
        self, build: Path | None, options: UnityOptions, envs: range, heartbeat: Heartbeat
    ) -> None:
        self.num_envs, self.envs, self.heartbeat = len(envs), envs, heartbeat
        self.roles: dict[str, RoleSpec] = {}
        self._build, self._options = build, options
        self._behaviors: dict[str, Behavior] = {}
        self._samplers: Samplers = {}
        self._failures: list[list[float]] = [[] for _ in envs]
        self._cpu_due = 0.0
        self._seats: list[_Seat] = []
        try:
            for env in range(len(envs)):
                self._seats.append(self._launch(env))
        except BaseException:
            self.close()
            raise

    def configure(self, samplers: Samplers) -> None:
        """A player draws from its samplers afresh whenever it is sent them."""
        if samplers != self._samplers:
            self._samplers = samplers
            for seat in (seat for seat in self._seats if seat.seed is not None):
                seat.outgoing += side_channels.parameters(samplers, seat.seed or 0)

    def reset(self, seeds: Sequence[int]) -> Step:
        """A player takes a seed only as it connects."""
        for env, (seat, seed) in enumerate(zip(self._seats, seeds, strict=True)):
            self._begin(env, seat, seed)
        return self._gather(0)

    def step(self, actions: Actions) -> Step:
        for seat in self._seats:
            message, old = Message(), not seat.greeting.capabilities.hybrid
            for name, role, rows in seat.asked:
                listed = message.input.step.behaviors.add(name=name).listed.actions
                self._behaviors[role].write_actions(listed, actions[role], rows, old=old)
            self._send(seat, message)
        return self._gather(self.num_envs)

    def close(self) -> None:
        seats, self._seats = self._seats, []
        for seat in seats:
            seat.player.dismiss()
        for seat in seats:
            seat.player.close()

    def _launch(self, env: int) -> _Seat:
        return _Seat(Player(self.envs[env], self._build, self._options, self._waiting), Agents(env))

    def _waiting(self) -> None:
        """A player has a deadline of its own, so the watchdog is told that all is well."""
        self.heartbeat.cells[BEAT] += 1
        if self.heartbeat.cells[CANCELLED]:
            raise Cancelled

    def _begin(self, env: int, seat: _Seat, seed: int) -> None:
        if seat.seed is None:
            seat.greeting, seat.seed = seat.player.greet(seed), seed
            seat.outgoing = side_channels.engine(self._options)
            seat.outgoing += side_channels.parameters(self._samplers, seed)
        seat.agents = Agents(env)
        self._send(seat, Message(input={"step": {"command": messages.RESET}}))

    def _send(self, seat: _Seat, message: Any) -> None:
        message.input.step.SetInParent()
        message.input.step.side_channel, seat.outgoing = seat.outgoing, b""
        seat.player.send(message)

    def _gather(self, env_steps: int) -> Step:
        ended: dict[str, Rows] = defaultdict(Rows)
        deciding: dict[str, Rows] = defaultdict(Rows)
        restarts: list[Restart] = []
        statistics: list[Statistic] = []
        cells = self.heartbeat.cells
        for env in range(self.num_envs):
            cells[ENV], cells[WIDTH] = self.envs[env], 1
            output = self._receive(env, restarts)
            self._hear(self._seats[env], output, ended, deciding)
            if side_channel := output.step.side_channel:
                sent = side_channels.statistics(side_channel)
                statistics += (it for it in sent if it.summary != "latest" or not self.envs[env])
        cells[ENV], cells[WIDTH] = self.envs.start, self.num_envs
        reports = {}
        for role, behavior in self._behaviors.items():
            if ended[role].records or deciding[role].records:
                try:
                    reports[role] = Report(
                        ended[role].ended(behavior), deciding[role].deciding(behavior)
                    )
                except ContractError as error:
                    raise ContractError(f"for behavior {role!r}, {error}") from None
        return Step(reports, env_steps, None, tuple(restarts), (*statistics, *self._cpu_used()))

    def _hear(
        self, seat: _Seat, output: Any, ended: dict[str, Rows], deciding: dict[str, Rows]
    ) -> None:
        """Endings come first, as an id may end one episode and begin another in one message."""
        seat.brains.update((brain.name, brain) for brain in output.greeting.brains)
        seat.asked, waiting = [], []
        for entry in output.step.behaviors:
            name, records = entry.name, list(entry.listed.records)
            if not records:
                continue
            role, team = seat.names.get(name) or self._meet(seat, name, records[0])
            if done := [record for record in records if record.done]:
                seat.agents.end(name, role, team, done, ended[role])
                records = [record for record in records if not record.done]
            waiting += [(name, role, team, records)] * bool(records)
        for name, role, team, records in sorted(waiting, key=lambda entry: entry[0]):
            first = len(deciding[role].records)
            seat.agents.ask(name, role, team, records, deciding[role])
            seat.asked.append((name, role, slice(first, first + len(records))))

    def _meet(self, seat: _Seat, name: str, record: Any) -> tuple[str, int]:
        role, team = seat.names[name] = split_name(name)
        old_package = seat.greeting.package_version.split(".")[0] in ("", "0", "1", "2")
        try:
            if name not in seat.brains:
                raise ContractError("its agents came before its parameters")
            behavior = Behavior(seat.brains[name], record, old_package, self._options.planar_floats)
            known = self._behaviors.setdefault(role, behavior)
            if difference := behavior.spec.difference(known.spec):
                raise ContractError(f"its agents differ: {difference}")
        except ContractError as error:
            raise ContractError(f"for behavior {name!r}, {error}") from None
        self.roles[role] = known.spec
        return role, team

    def _receive(self, env: int, restarts: list[Restart]) -> Any:
        seed, restarted = self._seats[env].seed or 0, False
        while True:
            try:
                if restarted:
                    lives = len(self._failures[env])
                    self._seats[env] = seat = self._launch(env)
                    self._begin(env, seat, RandomStreams(seed, lives).seeds("restart", range(1))[0])
                return self._seats[env].player.receive()
            except PlayerLost as lost:
                self._count_failure(env, lost)
                self._seats[env].player.close()
                restarts.append(Restart(env, str(lost).partition("\n")[0]))
                restarted = True

    def _count_failure(self, env: int, lost: PlayerLost) -> None:
        if self._build is None:
            raise (EnvStopped if isinstance(lost, PlayerQuit) else EnvError)(str(lost))
        options, failures, now = self._options, self._failures[env], time.monotonic()
        recent = sum(now - then < options.restarts_rate_limit_period_s for then in failures)
        limits = (
            (len(failures), options.max_lifetime_restarts, "--max-lifetime-restarts"),
            (recent, options.restarts_rate_limit_n, "--restarts-rate-limit-n"),
        )
        for count, limit, flag in limits:
            if 0 <= limit <= count:
                self._seats[env].player.close()
                what, _, log = str(lost).partition("\n")
                raise EnvError(f"{what} It is not restarted, as {flag} is {limit}.\n{log}".strip())
        failures.append(now)

    def _cpu_used(self) -> list[Statistic]:
        if self._build is None or (now := time.monotonic()) < self._cpu_due:
            return []
        self._cpu_due, used = now + _CPU_EVERY_S, 0.0
        for seat in self._seats:
            before, seat.cpu_s = seat.cpu_s, seat.player.cpu_s()
            used += 0.0 if before is None else max(0.0, seat.cpu_s - before)
        return [Statistic(PLAYERS_CPU, used, "sum")]
