"""The player's gRPC client. Like Unity, it makes one kind of blocking call, to localhost."""

from typing import Any

import grpc
from google.protobuf.message import DecodeError

from standin.errors import ProtocolError, Stop
from standin.messages import CLOSING, OK, Message

_CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
)


class Connection:
    """A channel to the trainer. Its calls raise `Stop` when the trainer closes or is gone."""

    def __init__(self, port: int, wait_s: float) -> None:
        self._channel = grpc.insecure_channel(f"localhost:{port}", _CHANNEL_OPTIONS)
        self._call = self._channel.unary_unary(
            "/communicator_objects.UnityToExternalProto/Exchange"
        )
        self._port = port
        self._wait_s = wait_s

    def first_exchange(self, request: bytes) -> Any:
        """Like `exchange`, but wait up to `wait_s` for a trainer to start listening."""
        try:
            reply = self._call(request)
        except grpc.RpcError:
            try:
                grpc.channel_ready_future(self._channel).result(self._wait_s)
                reply = self._call(request)
            except (grpc.RpcError, grpc.FutureTimeoutError):
                raise Stop(f"no trainer answered on port {self._port}", 4) from None
        return _parse_reply(reply)

    def exchange(self, request: bytes) -> Any:
        """Send a serialised message and return the input in the trainer's reply."""
        try:
            return _parse_reply(self._call(request))
        except grpc.RpcError as error:
            raise Stop(f"connection dropped ({error.code().name})") from None


def _parse_reply(reply: bytes) -> Any:
    try:
        message = Message.FromString(reply)
    except DecodeError:
        raise ProtocolError("the reply is not a protobuf message") from None
    status = message.header.status
    if status == CLOSING:
        raise Stop("status 400")
    if status != OK:
        raise ProtocolError(f"the reply has status {status}")
    return message.input
