"""OpenSpiel's games. Their chance nodes are sampled here, from the env's own seed."""

import contextlib
import importlib
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from podrace.core.errors import InputError, import_extra, suggest
from podrace.core.spaces import MASK
from podrace.envs.games.game import AgentId, Game, GameStep

# The values of `pyspiel.PlayerId` that `current_player` returns in place of a player's index.
_CHANCE = -1
_SIMULTANEOUS = -2
_TERMINAL = -4
_SEED_PARAMETER = "rng_seed"


def load(name: str, parameters: Mapping[str, Any]) -> Any:
    """Return a `pyspiel.Game`. `name` may include parameters, as in `kuhn_poker(players=3)`."""
    pyspiel = import_extra("pyspiel", "openspiel")
    short_name = name.partition("(")[0]
    # A game that is written in Python may also be a parameter of a game that transforms it.
    if "python_" in f"{name} {parameters}":
        importlib.import_module("open_spiel.python.games")
    if short_name not in (names := pyspiel.registered_names()):
        raise InputError(f"OpenSpiel has no game {short_name!r}.{suggest(short_name, names)}")
    try:
        all_parameters = pyspiel.game_parameters_from_string(name) | dict(parameters)
        return pyspiel.load_game(all_parameters.pop("name"), all_parameters)
    except (pyspiel.SpielError, TypeError, IndexError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"OpenSpiel cannot load {name}: {reason}") from None


def is_openspiel_game(instance: Any) -> bool:
    return hasattr(instance, "new_initial_state") and hasattr(instance, "num_distinct_actions")


class OpenSpielGame(Game):
    """A `pyspiel.Game`, with the agents `player_0`, `player_1` and so on.

    A player sees its information state if the game hides information, and else its observation.
    """

    seeding_advice = "Make each random event a chance node, or take an rng_seed parameter."

    def __init__(self, game: Any) -> None:
        super().__init__(None)
        game_type = game.get_type()
        if game_type.dynamics.name == "MEAN_FIELD":
            raise InputError(
                f"{game_type.short_name} is a mean-field game, which podrace cannot play."
            )
        self._tensor_method, tensor_size = _find_tensor(game)
        self._new_state = _initial_state_factory(game)
        self.cooperative = game_type.utility.name == "IDENTICAL"
        self._rewards_only_at_end = game_type.reward_model.name == "TERMINAL"
        self._spaces = (
            spaces.Box(-np.inf, np.inf, (tensor_size,)),
            spaces.Discrete(game.num_distinct_actions()),
        )
        self._players = [f"player_{index}" for index in range(game.num_players())]
        self._rng = random.Random()

    def possible_agents(self) -> Sequence[AgentId]:
        return self._players

    def spaces(self, agent: AgentId) -> tuple[Any, Any]:
        return self._spaces

    def reset(self, seed: int | None) -> GameStep:
        if seed is not None:
            self._rng.seed(seed)
        self._state = self._new_state(self._rng)
        self._returns = [0.0] * len(self._players)
        step = self._advance_to_next_decision()
        if seed is not None and len(step.deciding) > 1:
            observations = [obs for _, obs, _ in step.deciding]
            self.seats_look_alike = np.array_equal(observations[0], observations[1])
        return step

    def step(self, actions: dict[AgentId, Any]) -> GameStep:
        if self._state.is_simultaneous_node():
            self._state.apply_actions([int(actions.get(player, 0)) for player in self._players])
        else:
            (action,) = actions.values()
            self._state.apply_action(int(action))
        return self._advance_to_next_decision()

    def _advance_to_next_decision(self) -> GameStep:
        state = self._state
        players = self._players
        while (current_player := state.current_player()) == _CHANCE:
            state.apply_action(_sample_outcome(state.chance_outcomes(), self._rng.random()))
        rewards: dict[AgentId, float] = {}
        if current_player == _TERMINAL or not self._rewards_only_at_end:
            returns = state.returns()
            rewards = {
                player: now - before
                for player, now, before in zip(players, returns, self._returns, strict=True)
            }
            self._returns = returns
        if current_player == _TERMINAL:
            return GameStep(
                (), [(player, None, {}, True) for player in players], rewards, done=True
            )
        observe = getattr(state, self._tensor_method)
        is_simultaneous = current_player == _SIMULTANEOUS
        acting_players = range(len(players)) if is_simultaneous else (current_player,)
        deciding = []
        for index in acting_players:
            mask = np.array(state.legal_actions_mask(index), bool)
            if not is_simultaneous or mask.any():
                deciding.append(
                    (players[index], np.array(observe(index), np.float32), {MASK: mask})
                )
        return GameStep(deciding, (), rewards)


def _find_tensor(game: Any) -> tuple[str, int]:
    """Return the name of the state's method that gives a player's input, and the input's size."""
    game_type = game.get_type()
    methods = ["observation_tensor", "information_state_tensor"]
    if game_type.information.name != "PERFECT_INFORMATION":
        methods.reverse()
    for method in methods:
        if getattr(game_type, f"provides_{method}"):
            with contextlib.suppress(RuntimeError):  # Some games declare a tensor that they lack.
                return method, getattr(game, f"{method}_size")()
    raise InputError(f"{game_type.short_name} gives no tensor for a network to observe.")


def _initial_state_factory(game: Any) -> Callable[[random.Random], Any]:
    """Return a function that makes the first state of an episode.

    Some games sample chance themselves, from a generator that starts the same in every copy and
    can be seeded only when the game is loaded. Such a game is loaded again for each episode.
    """
    pyspiel = import_extra("pyspiel", "openspiel")
    game_type = game.get_type()
    if game_type.chance_mode.name != "SAMPLED_STOCHASTIC":
        return lambda rng: game.new_initial_state()
    seedable_games = {
        registered.short_name
        for registered in pyspiel.registered_games()
        if _SEED_PARAMETER in registered.parameter_specification
    }

    def with_seed(name: str, parameters: Mapping[str, Any], seed: int) -> dict[str, Any]:
        """Add the seed to a game's parameters, and to those of any game that it transforms."""
        seeded = {
            key: with_seed(value["name"], value, seed) if type(value) is dict else value
            for key, value in parameters.items()
        }
        if name in seedable_games:
            seeded[_SEED_PARAMETER] = seed
        return seeded

    name = game_type.short_name
    parameters = game.get_parameters()
    can_load = name in pyspiel.registered_names()
    if not can_load or with_seed(name, parameters, 0) == with_seed(name, parameters, 1):
        return lambda rng: game.new_initial_state()
    return lambda rng: pyspiel.load_game(
        name, with_seed(name, parameters, rng.getrandbits(30))
    ).new_initial_state()


def _sample_outcome(outcomes: Sequence[tuple[int, float]], uniform: float) -> int:
    """Return the outcome that a uniform number from 0 to 1 selects."""
    for outcome, probability in outcomes:
        uniform -= probability
        if uniform < 0:
            return outcome
    return outcomes[-1][0]
