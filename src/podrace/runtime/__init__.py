"""Actors, rounds and placements. The runtime moves data and knows no algorithm."""
