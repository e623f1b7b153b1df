"""The base of factories whose envs are separate programs."""

from abc import abstractmethod
from collections.abc import Callable, Collection

from podrace.core.heartbeat import Heartbeat
from podrace.core.seeding import RandomStreams
from podrace.envs.factories.base import EnvFactory
from podrace.envs.probe import Probe
from podrace.envs.source import EnvSource


class ExternalFactory(EnvFactory):
    """A factory of simulators that start slowly and may connect only once, as an editor does.

    Such envs cannot be probed in another process and then thrown away. They also restart their
    own programs, so `faults` does not apply to them.
    """

    outside = True

    @abstractmethod
    def probe(
        self,
        heartbeat: Heartbeat,
        source: EnvSource,
        num_envs: int,
        streams: RandomStreams,
        expected_roles: Collection[str],
        while_starting: Callable[[], None],
    ) -> Probe:
        """Probe the run's first envs, and keep them for the next `make` that asks for them.

        `while_starting` is called after the programs are launched, and before waiting for them.
        """
