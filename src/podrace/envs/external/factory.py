"""The base of factories whose envs are simulator processes."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Collection
from typing import Any

from podrace.config.resolve import ResolvedConfig
from podrace.core.heartbeat import Heartbeat
from podrace.core.seeding import RandomStreams
from podrace.envs.external.envs import ExternalEnvs
from podrace.envs.external.probe import probe_simulators
from podrace.envs.external.process import LaunchSettings
from podrace.envs.factories.base import EnvFactory, EnvRequest
from podrace.envs.probe import Probe
from podrace.envs.source import EnvSource


class ExternalFactory(EnvFactory):
    """A factory of simulator processes.

    A build starts slowly, and an editor connects only once. So the probe looks at the run's own
    first envs, and the factory keeps them until the run asks for them.
    """

    outside = True
    sized = True

    def __init__(self, resolved: ResolvedConfig, settings: LaunchSettings) -> None:
        super().__init__(resolved)
        self._settings = settings
        self._probed: ExternalEnvs[Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Running processes cannot be sent to a worker."""
        return vars(self) | {"_probed": None}

    @abstractmethod
    def _launch(
        self, settings: LaunchSettings, envs: range, heartbeat: Heartbeat
    ) -> ExternalEnvs[Any]:
        """Start a process for each of `envs`, which are indices in the whole run."""

    def make(self, request: EnvRequest) -> ExternalEnvs[Any]:
        envs = range(request.first_env, request.first_env + request.num_envs)
        if request.for_evaluation:
            settings = self._settings._replace(base_port=None, log_folder=None)
            return self._launch(settings, envs, request.heartbeat)
        if self._probed is not None and self._probed.envs == envs:
            probed, self._probed = self._probed, None
            probed.hand_over(request.heartbeat)
            return probed
        return self._launch(self._settings, envs, request.heartbeat)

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

        `while_starting` is called after the processes are launched, and before waiting for them.
        """

        def keep(instance: ExternalEnvs[Any]) -> ExternalEnvs[Any]:
            self._probed = instance
            return instance

        env = dataclasses.replace(source, outer_wrapper=keep).open(heartbeat, range(num_envs), 0)
        while_starting()
        probe = probe_simulators(env, streams, expected_roles)
        assert self._probed is not None
        self._after_probe(self._probed)
        return probe

    def _after_probe(self, probed: ExternalEnvs[Any]) -> None:
        """Take note of what only the running simulators can tell."""

    def close(self) -> None:
        probed, self._probed = self._probed, None
        if probed is not None:
            probed.close()
