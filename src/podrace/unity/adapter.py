"""Unity players as an `Env`. Their agents are reported by behavior, as whole arrays."""

import functools
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from podrace.core.errors import ContractError
from podrace.core.heartbeat import Heartbeat
from podrace.core.steps import Actions, Report, Samplers, Step
from podrace.envs.external.envs import ExternalEnvs, RestartRule, StepContent
from podrace.envs.external.process import LaunchSettings
from podrace.unity import messages, side_channels
from podrace.unity.agents import AgentBatch, AgentTracker
from podrace.unity.behavior import Behavior, BehaviorId
from podrace.unity.image_order import describes_channels_last, writes_planar_floats
from podrace.unity.messages import Message
from podrace.unity.options import UnityOptions
from podrace.unity.player import UnityPlayer

_Batches = dict[str, AgentBatch]
"""By role."""


class _ActionRequest(NamedTuple):
    """A player's agents of one behavior that are waiting for actions."""

    behavior_id: BehaviorId
    rows: slice
    """Their rows among all the deciding agents of their role."""


@dataclass
class _PlayerState:
    """What is known about one player's scene since the player connected."""

    agents: AgentTracker
    brains: dict[str, Any] = field(default_factory=dict)
    """The parameters of each behavior, by its full name."""
    behavior_ids: dict[str, BehaviorId] = field(default_factory=dict)
    requests: list[_ActionRequest] = field(default_factory=list)
    last_message: Any = None


class UnityEnvs(ExternalEnvs[UnityPlayer]):
    """An env is a player. An env step is one message from it, whichever agents are in that."""

    def __init__(
        self, settings: LaunchSettings, options: UnityOptions, envs: range, heartbeat: Heartbeat
    ) -> None:
        self._behaviors: dict[str, Behavior] = {}
        self._samplers: Samplers = {}
        self._states: dict[int, _PlayerState] = {}
        self._may_keep_episodes = False
        """Whether the episodes in progress will do for the next reset."""
        restart_rules = (
            RestartRule("--max-lifetime-restarts", options.max_lifetime_restarts),
            RestartRule(
                "--restarts-rate-limit-n",
                options.restarts_rate_limit_n,
                options.restarts_rate_limit_period_s,
            ),
        )
        new_player = functools.partial(UnityPlayer, settings, options)
        super().__init__(new_player, envs, heartbeat, restart_rules)

    @property
    def planar_floats(self) -> bool:
        """Whether uncompressed images are read channel by channel. It is known after a reset."""
        return self._processes[0].planar_floats

    def configure(self, samplers: Samplers) -> None:
        if samplers != self._samplers:  # Sending the same ones would make a player draw again.
            self._samplers = samplers
            for player in self._processes:
                player.queue_parameters(samplers)

    def hand_over(self, heartbeat: Heartbeat) -> None:
        super().hand_over(heartbeat)
        self._may_keep_episodes = True

    def reset(self, seeds: Sequence[int]) -> Step:
        """Keep the episodes in progress if they are the probe's, or have only just begun.

        Unity takes no actions with a reset, and gives each waiting agent an action of zeros, even
        a masked one. So a reset that is not needed is not sent.
        """
        has_new_parameters = any(player.has_queued_frames for player in self._processes)
        if self._may_keep_episodes and not has_new_parameters:
            return self._continue_episodes()
        step = super().reset(seeds)
        self._may_keep_episodes = True
        return step

    def _continue_episodes(self) -> Step:
        """Report the waiting agents again, as the first step of a new play."""
        for state in self._states.values():
            state.agents = state.agents.successor()
            for entry in state.last_message.step.behaviors:
                for record in entry.value.records:  # The tracker has added these rewards already.
                    record.reward = record.group_reward = 0.0
        last_messages = ((env, self._states[env].last_message) for env in range(self.num_envs))
        reports, _ = self._read_step(last_messages)
        return Step(reports, env_steps=0)

    def _send_reset(self, env: int, seed: int) -> None:
        """A player takes a seed only when it connects, so later seeds are ignored."""
        player = self._processes[env]
        if player.seed is None:
            player.exchange_handshake(seed, self._samplers)
            self._states[env] = _PlayerState(AgentTracker(env))
        else:
            self._states[env].agents = AgentTracker(env)
        player.send_step(Message(input={"step": {"command": messages.RESET}}))

    def _send_actions(self, actions: Actions) -> None:
        self._may_keep_episodes = False
        for env, player in enumerate(self._processes):
            message = Message()
            as_floats = not player.handshake.capabilities.hybrid
            for (name, role, _), rows in self._states[env].requests:
                entries = message.input.step.behaviors.add(name=name).value.actions
                behavior = self._behaviors[role]
                behavior.write_actions(entries, actions[role], rows, as_floats=as_floats)
            player.send_step(message)

    def _read_step(self, answers: Iterator[tuple[int, Any]]) -> StepContent:
        ended: _Batches = defaultdict(AgentBatch)
        deciding: _Batches = defaultdict(AgentBatch)
        statistics = []
        for env, message in answers:
            self._read_agents(env, message, ended, deciding)
            if side_channel := message.step.side_channel:
                for statistic in side_channels.decode_statistics(side_channel):
                    # Only the run's first player sets a statistic that keeps its latest value.
                    if statistic.summary != "latest" or self.envs[env] == 0:
                        statistics.append(statistic)
        reports = {}
        for role, behavior in self._behaviors.items():
            if ended[role].records or deciding[role].records:
                try:
                    reports[role] = Report(
                        ended[role].as_ended(behavior), deciding[role].as_deciding(behavior)
                    )
                except ContractError as error:
                    raise ContractError(f"for behavior {role!r}, {error}") from None
        return reports, statistics

    def _read_agents(self, env: int, message: Any, ended: _Batches, deciding: _Batches) -> None:
        """Read endings first, as an id may end one episode and begin another in one message."""
        state = self._states[env]
        state.last_message = message
        state.brains.update((brain.name, brain) for brain in message.handshake.brains)
        waiting = []
        for entry in message.step.behaviors:
            records = list(entry.value.records)
            if not records:
                continue
            name = entry.name
            behavior_id = state.behavior_ids.get(name) or self._add_behavior(env, name, records[0])
            if done := [record for record in records if record.done]:
                state.agents.add_ended(behavior_id, done, ended[behavior_id.role])
                records = [record for record in records if not record.done]
            if records:
                waiting.append((behavior_id, records))
        state.requests = []
        for behavior_id, records in sorted(waiting, key=lambda pair: pair[0]):
            batch = deciding[behavior_id.role]
            first_row = len(batch.records)
            state.agents.add_deciding(behavior_id, records, batch)
            state.requests.append(_ActionRequest(behavior_id, slice(first_row, len(batch.records))))

    def _add_behavior(self, env: int, full_name: str, first_record: Any) -> BehaviorId:
        """Learn the spaces of a behavior that is new to a player, and check them."""
        state = self._states[env]
        behavior_id = state.behavior_ids[full_name] = BehaviorId.parse(full_name)
        player = self._processes[env]
        package_version = player.handshake.package_version
        try:
            if full_name not in state.brains:
                raise ContractError("its agents came before its parameters")
            behavior = Behavior(
                state.brains[full_name],
                first_record,
                channels_last=describes_channels_last(package_version),
                planar_floats=player.planar_floats,
            )
            known = self._behaviors.setdefault(behavior_id.role, behavior)
            if difference := behavior.spec.difference(known.spec):
                raise ContractError(f"its agents differ: {difference}")
        except ContractError as error:
            raise ContractError(f"for behavior {full_name!r}, {error}") from None
        is_scrambled = writes_planar_floats(package_version) and not player.planar_floats
        if is_scrambled and behavior.open_order_images and self.envs[env] == 0:
            warnings.warn(
                f"The images of {behavior_id.role!r} are scrambled, so its exported model will "
                f"play badly in Unity. Package {package_version} sends them channel by channel, "
                "and this run reads them pixel by pixel. Train with --set "
                "env.kwargs.planar_floats=auto, in a new run if this one learned from them.",
                stacklevel=1,
            )
        self.roles[behavior_id.role] = known.spec
        return behavior_id
