"""A stand-in for a Unity ML-Agents player, for tests and benchmarks. See README.md."""

from standin.executable import install
from standin.journal import read_journal

__all__ = ["install", "read_journal"]
