"""Self-play: chooses each round's opponents, keeps snapshots of past weights, and rates them.

`matchmaker` is the interface. `league` and `ghosts` implement it, and `factory` picks one.
"""
