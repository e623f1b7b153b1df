"""The `unity:` target. A build's path follows the prefix, or nothing for the Editor."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from podrace.config.layers import Layer
from podrace.config.resolve import ResolvedConfig
from podrace.config.targets import UNITY
from podrace.core.errors import InputError, import_extra
from podrace.core.heartbeat import Heartbeat
from podrace.envs.external.envs import ExternalEnvs
from podrace.envs.external.factory import ExternalFactory
from podrace.envs.external.process import LaunchSettings
from podrace.envs.factories.base import EnvRequest
from podrace.unity.builds import find_executable
from podrace.unity.image_order import stored_image_options, stored_run_in
from podrace.unity.options import UnityOptions

if TYPE_CHECKING:
    from podrace.unity.adapter import UnityEnvs


class UnityFactory(ExternalFactory):
    many_matches = True
    episode_limit_setting = "Max Step"

    def __init__(self, resolved: ResolvedConfig) -> None:
        config = resolved.config
        options = self._options = _read_options(resolved)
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

    def _after_probe(self, probed: ExternalEnvs[Any]) -> None:
        """Record in the run's settings how images are read, for its demonstrations and resumes."""
        for_demos = self._options.demo_planar_floats
        if for_demos is None:
            for_demos = cast("UnityEnvs", probed).planar_floats
        self.config.kwargs.update(
            planar_floats=self._options.planar_floats, demo_planar_floats=for_demos
        )

    def _launch(
        self, settings: LaunchSettings, envs: range, heartbeat: Heartbeat
    ) -> ExternalEnvs[Any]:
        from podrace.unity.adapter import UnityEnvs  # It needs the extra.

        return UnityEnvs(settings, self._options, envs, heartbeat)


def _read_options(resolved: ResolvedConfig) -> UnityOptions:
    """A stored run goes on reading images as it began, unless the user says otherwise."""
    if run := stored_run_in(resolved.layers):
        kept = Layer(str(run), {"env": {"kwargs": stored_image_options(run)}})
        resolved = replace(resolved, layers=[kept, *resolved.layers])
    return resolved.section(UnityOptions, "env", "kwargs")
