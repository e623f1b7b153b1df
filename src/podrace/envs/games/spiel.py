"""OpenSpiel's games. Chance is played here, from the env's own seed."""

import importlib
import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from podrace.core.errors import InputError, import_extra, suggest
from podrace.core.spaces import MASK
from podrace.envs.games.game import Game, Name, News

PREFIX = "openspiel:"
_CHANCE, _SIMULTANEOUS, _TERMINAL = -1, -2, -4


def load(name: str, parameters: Mapping[str, Any]) -> Any:
    """`name` may carry parameters of its own, as in `kuhn_poker(players=3)`."""
    pyspiel, short = import_extra("pyspiel", "openspiel"), name.partition("(")[0]
    if short.startswith("python_"):
        importlib.import_module("open_spiel.python.games")
    if short not in (names := pyspiel.registered_names()):
        raise InputError(f"OpenSpiel has no game {short!r}.{suggest(short, names)}")
    try:
        given = pyspiel.game_parameters_from_string(name) | dict(parameters)
        return pyspiel.load_game(given.pop("name"), given)
    except (pyspiel.SpielError, TypeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"OpenSpiel cannot load {name}: {reason}") from None


def is_spiel(made: Any) -> bool:
    return hasattr(made, "new_initial_state") and hasattr(made, "num_distinct_actions")


class Spiel(Game):
    """A player sees its information state if the game hides any, and else its observation."""

    def __init__(self, game: Any) -> None:
        super().__init__(None)
        kind, self._game = game.get_type(), game
        if kind.dynamics.name == "MEAN_FIELD":
            raise InputError(f"{kind.short_name} is a mean-field game, which podrace cannot play.")
        hidden = kind.information.name != "PERFECT_INFORMATION"
        if kind.provides_information_state_tensor and (
            hidden or not kind.provides_observation_tensor
        ):
            self._tensor, size = "information_state_tensor", game.information_state_tensor_size()
        elif kind.provides_observation_tensor:
            self._tensor, size = "observation_tensor", game.observation_tensor_size()
        else:
            raise InputError(f"{kind.short_name} gives no tensor for a network to observe.")
        self.together = kind.utility.name == "IDENTICAL"
        self._pays_at_the_end = kind.reward_model.name == "TERMINAL"
        self._spaces = (
            spaces.Box(-np.inf, np.inf, (size,)),
            spaces.Discrete(game.num_distinct_actions()),
        )
        self._players = [f"player_{i}" for i in range(game.num_players())]
        self._rng = random.Random()

    def cast(self) -> Sequence[Name]:
        return self._players

    def spaces(self, agent: Name) -> tuple[Any, Any]:
        return self._spaces

    def reset(self, seed: int | None) -> News:
        if seed is not None:
            self._rng.seed(seed)
        self._state, self._paid = self._game.new_initial_state(), [0.0] * len(self._players)
        news = self._advance()
        if seed is not None and len(news.deciding) > 1:
            self.seats_look_alike = np.array_equal(news.deciding[0][1], news.deciding[1][1])
        return news

    def step(self, actions: dict[Name, Any]) -> News:
        if self._state.is_simultaneous_node():
            self._state.apply_actions([int(actions.get(player, 0)) for player in self._players])
        else:
            self._state.apply_action(int(*actions.values()))
        return self._advance()

    def _advance(self) -> News:
        state, players = self._state, self._players
        while (mover := state.current_player()) == _CHANCE:
            state.apply_action(_draw(state.chance_outcomes(), self._rng.random()))
        rewards: dict[Name, float] = {}
        if mover == _TERMINAL or not self._pays_at_the_end:
            paid, self._paid = self._paid, state.returns()
            rewards = {
                p: now - then for p, now, then in zip(players, self._paid, paid, strict=True)
            }
        if mover == _TERMINAL:
            return News((), [(player, None, {}, True) for player in players], rewards, over=True)
        observe, deciding = getattr(state, self._tensor), []
        for i in range(len(players)) if mover == _SIMULTANEOUS else (mover,):
            mask = np.array(state.legal_actions_mask(i), bool)
            if mover != _SIMULTANEOUS or mask.any():
                deciding.append((players[i], np.array(observe(i), np.float32), {MASK: mask}))
        return News(deciding, (), rewards)


def _draw(outcomes: Sequence[tuple[int, float]], point: float) -> int:
    for outcome, chance in outcomes:
        if (point := point - chance) < 0:
            return outcome
    return outcomes[-1][0]
