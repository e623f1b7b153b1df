"""The protocol that env workers and FMU processes share."""

import io
import pickle

import pytest

from podrace.workers.rpc import Client, Dispatcher, PickleStream


class DirectTransport:
    """Answers each request at once, from a dispatcher in this process."""

    def __init__(self, dispatcher):
        self.dispatcher = dispatcher

    def send(self, message):
        self.reply = (*self.dispatcher.execute(*message), 0.0, 0.0)

    def receive(self):
        return self.reply


class PlainClient(Client):
    def _handle_reply(self, reply):
        if reply.error is not None:
            raise reply.error

    def _disconnect_error(self):
        return RuntimeError("the server has gone")


def test_functions_and_factories_get_the_context_and_methods_do_not():
    client = PlainClient(DirectTransport(Dispatcher(KeyError, context=([3, 1],))))

    assert client.call("close") is None
    client.create(sorted)
    assert client.call(sum, 10) == 14
    assert client.call("index", 3) == 1, "the function's result did not replace the hosted list"


def test_only_the_expected_error_becomes_a_reply():
    dispatcher = Dispatcher(KeyError)
    client = PlainClient(DirectTransport(dispatcher))
    client.create(dict)

    with pytest.raises(KeyError, match="missing"):
        client.call("pop", "missing")
    assert not client.reply_pending
    with pytest.raises(TypeError):
        dispatcher.execute("pop", ())


@pytest.mark.parametrize("bytes_written", [0, 20])
def test_a_server_that_dies_before_or_during_its_reply_has_disconnected(bytes_written):
    reply = pickle.dumps(("x" * 100, None, 0.0, 0.0))
    client = PlainClient(PickleStream(io.BytesIO(reply[:bytes_written]), io.BytesIO()))

    with pytest.raises(RuntimeError, match="has gone"):
        client.call("step")
    assert client.reply_pending
