"""Remote procedure calls to a child process: the request, the reply, and how errors come back.

Env workers and FMU processes both use this protocol, over different transports. An FMU's process
imports this module when it starts, so it imports only light parts of the standard library.
"""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeVar

CONNECTION_ERRORS = (EOFError, OSError)
"""What a transport raises when the other process has gone."""

_Error = TypeVar("_Error", bound=Exception)


class Create(NamedTuple):
    """Asks the server to call `factory` and to host the result for later method calls."""

    factory: Callable[..., Any]


Target = str | Create | Callable[..., Any]
"""What a request calls: a method of the hosted object (by name), a factory, or a function."""


class Reply(NamedTuple):
    """The answer to one request. It travels as a plain tuple, which is faster to pickle."""

    value: Any
    error: Exception | None
    started_at: float
    """When the work began, on a clock that the server chooses."""
    finished_at: float


class Transport(Protocol):
    """Carries Python objects to and from one other process."""

    def send(self, message: Any) -> None: ...

    def receive(self) -> Any: ...


class PickleStream:
    """A transport over two byte streams, such as a child's stdin and stdout.

    A pickle marks its own end, so it needs no framing. For tiny messages a round trip costs about
    a third less than over a `multiprocessing.connection.Connection`.
    """

    def __init__(self, reader: BinaryIO, writer: BinaryIO) -> None:
        self._reader = reader
        self._writer = writer

    def send(self, message: Any) -> None:
        self._writer.write(pickle.dumps(message))
        self._writer.flush()

    def receive(self) -> Any:
        try:
            return pickle.load(self._reader)
        except pickle.UnpicklingError as error:  # The writer died in the middle of a message.
            raise EOFError from error


class Client(ABC):
    """The calling side. Every `send` must be followed by one `receive`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.reply_pending = False
        """Whether a request was sent and its reply has not been received."""

    def call(self, target: Target, *args: Any) -> Any:
        """Send a request, wait for the reply, and return its value or raise its error."""
        self.send(target, *args)
        return self.receive().value

    def create(self, factory: Callable[..., Any], *args: Any) -> None:
        """Make the server host `factory(*args)`, in place of any earlier object."""
        self.call(Create(factory), *args)

    def send(self, target: Target, *args: Any) -> None:
        self.reply_pending = True
        try:
            self._transport.send((target, args))
        except CONNECTION_ERRORS:
            raise self._disconnect_error() from None

    def receive(self) -> Reply:
        try:
            reply = Reply(*self._transport.receive())
        except CONNECTION_ERRORS:
            raise self._disconnect_error() from None
        self.reply_pending = False
        self._handle_reply(reply)
        return reply

    @abstractmethod
    def _handle_reply(self, reply: Reply) -> None:
        """Look at each reply as it arrives, and raise its error if it has one."""

    @abstractmethod
    def _disconnect_error(self) -> Exception:
        """Return the error to raise when the server has gone."""


class Dispatcher:
    """The serving side. It hosts at most one object."""

    def __init__(self, expected_error: type[Exception], context: tuple[Any, ...] = ()) -> None:
        """Every function and factory receives `context` before the caller's own arguments."""
        self._expected_error = expected_error
        self._context = context
        self._hosted: Any = None

    def execute(self, target: Target, args: tuple[Any, ...]) -> tuple[Any, Exception | None]:
        """Run one request, and return its value and its error. Unexpected errors are raised.

        A method call does nothing if no object is hosted, so "close" is always safe to send.
        """
        value = None
        try:
            if isinstance(target, str):
                if self._hosted is not None:
                    value = getattr(self._hosted, target)(*args)
            elif isinstance(target, Create):
                self._hosted = target.factory(*self._context, *args)
            else:
                value = target(*self._context, *args)
        except self._expected_error as error:
            return None, error
        return value, None


def with_prefix(prefix: str, error: _Error) -> _Error:
    """Return an error of the same class, whose message first says which process it came from."""
    return type(error)(f"{prefix}: {error}")
