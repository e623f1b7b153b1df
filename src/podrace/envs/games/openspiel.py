"""OpenSpiel's games. Chance is played here, from the env's own seed."""

import contextlib
import importlib
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from podrace.core.errors import InputError, import_extra, suggest
from podrace.core.spaces import MASK
from podrace.envs.games.game import Game, Name, News

PREFIX = "openspiel:"
_CHANCE, _SIMULTANEOUS, _TERMINAL = -1, -2, -4
_SEED = "rng_seed"


def load(name: str, parameters: Mapping[str, Any]) -> Any:
    """`name` may carry parameters of its own, as in `kuhn_poker(players=3)`."""
    pyspiel, short = import_extra("pyspiel", "openspiel"), name.partition("(")[0]
    if "python_" in f"{name} {parameters}":  # Perhaps as the game that another transforms.
        importlib.import_module("open_spiel.python.games")
    if short not in (names := pyspiel.registered_names()):
        raise InputError(f"OpenSpiel has no game {short!r}.{suggest(short, names)}")
    try:
        given = pyspiel.game_parameters_from_string(name) | dict(parameters)
        return pyspiel.load_game(given.pop("name"), given)
    except (pyspiel.SpielError, TypeError, IndexError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"OpenSpiel cannot load {name}: {reason}") from None


def is_spiel(made: Any) -> bool:
    return hasattr(made, "new_initial_state") and hasattr(made, "num_distinct_actions")


class Spiel(Game):
    """A player sees its information state if the game hides any, and else its observation."""

    def __init__(self, game: Any) -> None:
        super().__init__(None)
        kind = game.get_type()
        if kind.dynamics.name == "MEAN_FIELD":
            raise InputError(f"{kind.short_name} is a mean-field game, which podrace cannot play.")
        self._tensor, size = _find_tensor(game)
        self._deal = _dealer(game)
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
        self._state, self._paid = self._deal(self._rng), [0.0] * len(self._players)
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


def _find_tensor(game: Any) -> tuple[str, int]:
    """Return the method of a state that gives it, and its size."""
    kind = game.get_type()
    hidden = kind.information.name != "PERFECT_INFORMATION"
    for name in ("observation_tensor", "information_state_tensor")[:: -1 if hidden else 1]:
        if getattr(kind, f"provides_{name}"):
            with contextlib.suppress(RuntimeError):  # Some games claim one that they lack.
                return name, getattr(game, f"{name}_size")()
    raise InputError(f"{kind.short_name} gives no tensor for a network to observe.")


def _dealer(game: Any) -> Callable[[random.Random], Any]:
    """Return what makes an initial state.

    A game of sampled chance draws from a generator of its own, which starts alike in every copy
    and takes a seed only as the game is loaded. So it is loaded again for each episode.
    """
    pyspiel = import_extra("pyspiel", "openspiel")
    kind, given = game.get_type(), game.get_parameters()
    if kind.chance_mode.name != "SAMPLED_STOCHASTIC":
        return lambda rng: game.new_initial_state()
    takers = {
        it.short_name for it in pyspiel.registered_games() if _SEED in it.parameter_specification
    }

    def seeded(name: str, parameters: Mapping[str, Any], seed: int) -> dict[str, Any]:
        """A game that transforms another holds that one's name and parameters."""
        inner = {k: seeded(v["name"], v, seed) for k, v in parameters.items() if type(v) is dict}
        return {**parameters, **inner} | ({_SEED: seed} if name in takers else {})

    name = kind.short_name
    if name not in pyspiel.registered_names() or seeded(name, given, 0) == seeded(name, given, 1):
        return lambda rng: game.new_initial_state()
    return lambda rng: pyspiel.load_game(
        name, seeded(name, given, rng.getrandbits(30))
    ).new_initial_state()


def _draw(outcomes: Sequence[tuple[int, float]], point: float) -> int:
    for outcome, chance in outcomes:
        if (point := point - chance) < 0:
            return outcome
    return outcomes[-1][0]
