"""The ways in which a player stops."""


class Stop(Exception):
    """Ends play. The process then exits with `status`."""

    def __init__(self, reason: str, status: int = 0) -> None:
        super().__init__(reason)
        self.reason = reason
        self.status = status


class ProtocolError(Exception):
    """The trainer sent something that Unity would refuse or misread."""
