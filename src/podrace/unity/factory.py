"""The `unity:` target: a build's path, or nothing for the Editor."""

from typing import Any

from podrace.config.resolve import ResolvedConfig
from podrace.core.errors import InputError, import_extra
from podrace.envs.external.factory import ExternalFactory
from podrace.envs.factories.base import EnvRequest
from podrace.unity.builds import find_executable
from podrace.unity.options import UNITY, UnityOptions


class UnityFactory(ExternalFactory):
    """The Editor connects only once, and a build starts slowly, so the probe's players are kept."""

    sized = True
    crowded = True
    episode_limit_setting = "Max Step"

    def __init__(self, resolved: ResolvedConfig) -> None:
        config = self.config = resolved.config.env
        self.options = resolved.section(UnityOptions, "env", "kwargs")
        import_extra("podrace.unity.adapter", "unity")
        for setting in ("wrappers", "max_episode_steps"):
            if getattr(config, setting):
                raise resolved.error(f"env.{setting}", f"a Unity player takes no env.{setting}.")
        path = str(config.id).removeprefix(UNITY)
        self.build = find_executable(path) if path else None
        envs = resolved.config.rollout.envs
        if self.build is None and (envs not in ("auto", 1) or resolved.config.eval.every_steps):
            raise InputError(
                "The Editor is one player. For more, or to evaluate, name a build: --env."
            )
        self.in_process_only = None if self.build else "the Editor connects only once"
        self.kept: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"kept": None}

    def probe(self, *arguments: Any) -> Any:
        from podrace.unity.probe import probe_players

        return probe_players(*arguments)

    def make(self, request: EnvRequest) -> Any:
        from podrace.unity.adapter import Players

        if request.render_mode == "rgb_array":
            raise InputError("A Unity player draws only to its own window, so there is no video.")
        envs, options = range(request.first_env, request.first_env + request.num_envs), self.options
        if self.kept is not None and self.kept.envs == envs and not request.for_evaluation:
            players, self.kept = self.kept, None
            players.heartbeat = request.heartbeat
            return players
        if request.for_evaluation:
            options = options.model_copy(update={"base_port": None, "log_folder": None})
        return Players(self.build, options, envs, request.heartbeat)

    def close(self) -> None:
        players, self.kept = self.kept, None
        if players is not None:
            players.close()
