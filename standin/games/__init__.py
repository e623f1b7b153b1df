"""The games. Each module has a class named after it."""

from importlib import import_module

from standin.model import Game
from standin.world import World


def make(world: World) -> Game:
    """Build the game that the `game` option names."""
    name = world.options.game
    return getattr(import_module(f"standin.games.{name}"), name.capitalize())(world)
