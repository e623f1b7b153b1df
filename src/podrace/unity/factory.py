"""The `unity:` target. A build's path follows the prefix, or nothing for the Editor."""

from typing import Any

from podrace.config.resolve import ResolvedConfig
from podrace.config.targets import UNITY
from podrace.core.errors import InputError, import_extra
from podrace.core.heartbeat import Heartbeat
from podrace.envs.external.envs import ExternalEnvs
from podrace.envs.external.factory import ExternalFactory
from podrace.envs.external.process import LaunchSettings
from podrace.envs.factories.base import EnvRequest
from podrace.unity.builds import find_executable
from podrace.unity.options import UnityOptions


class UnityFactory(ExternalFactory):
    many_matches = True
    episode_limit_setting = "Max Step"

    def __init__(self, resolved: ResolvedConfig) -> None:
        config = resolved.config
        options = self._options = resolved.section(UnityOptions, "env", "kwargs")
        import_extra("podrace.unity.adapter", "unity")
        if config.env.wrappers:
            raise resolved.error("env.wrappers", "a Unity player takes no env.wrappers.")
        if config.env.max_episode_steps:
            raise resolved.error(
                "env.max_episode_steps", "a Unity player takes no env.max_episode_steps."
            )
        build = UNITY.without_prefix(config.env.id)
        if not build:
            if config.rollout.envs not in ("auto", 1) or config.eval.every_steps:
                raise InputError(
                    "The Editor is one player. For more, or to evaluate, name a build: --env."
                )
            self.in_process_only = "the Editor connects only once"
        settings = LaunchSettings(
            executable=find_executable(build) if build else None,
            editor_port=options.editor_port,
            base_port=options.base_port,
            timeout_s=options.timeout_wait,
            log_folder=options.log_folder,
            show_output=options.show_output,
        )
        super().__init__(resolved, settings)

    def make(self, request: EnvRequest) -> ExternalEnvs[Any]:
        if request.render_mode == "rgb_array":
            raise InputError("A Unity player draws only to its own window, so there is no video.")
        return super().make(request)

    def _launch(
        self, settings: LaunchSettings, envs: range, heartbeat: Heartbeat
    ) -> ExternalEnvs[Any]:
        from podrace.unity.adapter import UnityEnvs  # It needs the extra.

        return UnityEnvs(settings, self._options, envs, heartbeat)
