"""Runs a kernel on several threads. c/team.h shares its tasks between them."""

import ctypes
import threading
import weakref
from queue import SimpleQueue
from typing import Any

from podrace.native import structs
from podrace.native.layout import TileLayout


class Team:
    """The caller's thread and its helpers, each with a tile. Only one call may run at a time."""

    def __init__(self, library: ctypes.CDLL, layout: TileLayout, threads: int) -> None:
        self._library = library
        self._threads = threads
        tiles, self._arrays = zip(
            *(layout.allocate(learns=True) for _ in range(threads)), strict=True
        )
        self._tiles = structs.array_of("Tile", list(tiles))
        self._invitations: list[SimpleQueue[Any]] = [SimpleQueue() for _ in range(1, threads)]
        for index, invitations in enumerate(self._invitations, start=1):
            arguments = (library, invitations, index)
            threading.Thread(target=_help, args=arguments, name="learner", daemon=True).start()
            weakref.finalize(self, invitations.put, None)

    def call(self, function: str, job: Any, *, alone: bool = False) -> None:
        """No helper is waited for. One that starts after the call has ended finds nothing to do."""
        team = structs.new("Team", tiles=ctypes.addressof(self._tiles), threads=self._threads)
        try:
            for invitations in [] if alone else self._invitations:
                invitations.put(team)
            getattr(self._library, function)(ctypes.byref(team), ctypes.byref(job))
        finally:
            team.is_finished = True


def _help(library: ctypes.CDLL, invitations: SimpleQueue[Any], thread: int) -> None:
    while (team := invitations.get()) is not None:
        library.help(ctypes.byref(team), thread)
