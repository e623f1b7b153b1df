"""The JSON messages of Godot RL Agents' protocol, version 0.7."""

import json
import re
import reprlib
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pydantic_core
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from podrace.core.errors import ContractError
from podrace.core.spaces import Array

HANDSHAKE = {"type": "handshake", "major_version": "0", "minor_version": "7"}
DEFAULT_POLICY = "shared_policy"
_MAX_AGENTS = 2**20
_MAX_OUTPUTS = 2**20
_TEXT_OR_NON_FINITE = re.compile(r'("(?:[^"\\]|\\.)*+"?)|-?nan(?:\(ind\))?|(inf)')

Message = dict[str, Any]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class ObservationEntry(BaseModel):
    space: Literal["box", "discrete"]
    size: Annotated[
        list[Annotated[int, Field(ge=0)]], BeforeValidator(_as_list), Field(min_length=1)
    ]
    low: Any = -np.inf
    high: Any = np.inf


class ActionEntry(BaseModel):
    action_type: Literal["continuous", "discrete"]
    size: int = Field(gt=0, lt=_MAX_OUTPUTS)


class _EnvInfo(BaseModel):
    """Older plugins send one space for all agents, and no names."""

    n_agents: int = Field(gt=0, lt=_MAX_AGENTS)
    observation_space: Annotated[list[dict[str, ObservationEntry]], BeforeValidator(_as_list)]
    action_space: Annotated[list[dict[str, ActionEntry]], BeforeValidator(_as_list)]
    agent_policy_names: list[str] = [DEFAULT_POLICY]


class AgentDescription(NamedTuple):
    """What a game says about one of its agents. The keys are in the game's order."""

    policy: str
    observation: dict[str, ObservationEntry]
    action: dict[str, ActionEntry]


class Reply(NamedTuple):
    """A game's answer to a reset or to actions. Each field has an item for each agent."""

    is_reset: bool
    obs: list[Any]
    reward: Array
    done: Array
    info: list[Any]


def encode(message: Message) -> bytes:
    """The result is ASCII, which is all that the plugin reads."""
    return json.dumps(message, separators=(",", ":")).encode()


def decode(data: bytes, expected_type: str) -> Message:
    try:
        message = pydantic_core.from_json(data)
    except ValueError:
        message = _decode_leniently(data)
    if not isinstance(message, dict) or message.get("type") != expected_type:
        raise ContractError(
            f"it sent {reprlib.repr(message)}, where a message of type {expected_type!r} was due"
        )
    return message


def _decode_leniently(data: bytes) -> Any:
    """Read Godot's `nan` and `inf`, which are not JSON, so that a later check can name them."""
    text = _TEXT_OR_NON_FINITE.sub(
        lambda match: match[1] or ("Infinity" if match[2] else "NaN"), data.decode(errors="replace")
    )
    try:
        return pydantic_core.from_json(text)
    except ValueError as error:
        raise ContractError(f"its message is not JSON ({error}). It begins {data[:60]!r}") from None


def read_agents(message: Message) -> list[AgentDescription]:
    """Read the answer to `env_info`."""
    if message.get("n_agents") == 0:
        raise ContractError(
            "it has no agent to train. Set an AIController's Control Mode to Training"
        )
    try:
        info = _EnvInfo.model_validate(message)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(str(part) for part in problem["loc"])
        given = "" if problem["type"] == "missing" else f", not {reprlib.repr(problem['input'])}"
        raise ContractError(f"its env_info is wrong at {where}: {problem['msg']}{given}") from None

    def for_each_agent(key: str, items: list[Any]) -> list[Any]:
        return _one_for_each(
            key, items * info.n_agents if len(items) == 1 else items, info.n_agents
        )

    return list(
        map(
            AgentDescription,
            for_each_agent("agent_policy_names", info.agent_policy_names),
            for_each_agent("observation_space", info.observation_space),
            for_each_agent("action_space", info.action_space),
        )
    )


def read_reply(message: Message, agents: int) -> Reply:
    """Read a message of type `reset` or `step`."""
    obs = _one_for_each("obs", message.get("obs"), agents)
    if message["type"] == "reset":
        return Reply(True, obs, np.zeros(agents), np.zeros(agents, bool), [None] * agents)
    info = _one_for_each("info", message.get("info") or [None] * agents, agents)
    reward = _numbers("reward", message, agents).astype(float)
    return Reply(False, obs, reward, _numbers("done", message, agents).astype(bool), info)


def _one_for_each(key: str, items: Any, agents: int) -> list[Any]:
    if not isinstance(items, list) or len(items) != agents:
        raise ContractError(
            f"its {key!r} must list one item for each of its {agents} agents, but it is "
            f"{reprlib.repr(items)}"
        )
    return items


def _numbers(key: str, message: Message, agents: int) -> Array:
    items = _one_for_each(key, message.get(key), agents)
    for agent, item in enumerate(items):
        if not isinstance(item, float | int):
            raise ContractError(
                f"the {key} of agent {agent} is {reprlib.repr(item)}. Its get_{key}() must return "
                f"{'true or false' if key == 'done' else 'a finite number'}"
            )
    return np.array(items)
