"""Who plays whom: snapshots, turns, matchmaking and ratings."""
