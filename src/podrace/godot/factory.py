"""The `godot:` target. A game's path follows the prefix, or nothing for the editor."""

import math
from collections.abc import Callable, Collection
from typing import Any

from podrace.config.resolve import ResolvedConfig
from podrace.config.targets import GODOT
from podrace.core.errors import InputError
from podrace.core.heartbeat import Heartbeat
from podrace.core.seeding import RandomStreams
from podrace.envs.external.envs import ExternalEnvs, RestartRule
from podrace.envs.external.factory import ExternalFactory
from podrace.envs.external.process import LaunchSettings
from podrace.envs.factories.base import EnvRequest
from podrace.envs.probe import Probe
from podrace.envs.source import EnvSource
from podrace.godot.adapter import GodotEnvs
from podrace.godot.game import GodotGame
from podrace.godot.options import GodotOptions
from podrace.godot.programs import find_program


class GodotFactory(ExternalFactory):
    many_matches = True
    episode_limit_setting = "the AIController's Reset After, and set its `done` when it resets"

    def __init__(self, resolved: ResolvedConfig) -> None:
        config = resolved.config
        options = self._options = resolved.section(GodotOptions, "env", "kwargs")
        _refuse_unusable_settings(resolved)
        game = GODOT.without_prefix(config.env.id)
        program = find_program(game, options) if game else None
        if program is None:
            if config.rollout.envs not in ("auto", 1) or config.eval.every_steps:
                raise InputError(
                    "The editor plays one game. For more, or to evaluate during the run, name the "
                    "project's folder or an exported game: godot:PATH."
                )
            self.in_process_only = "a game in the editor connects only once"
        self._project_arguments = program.arguments if program else ()
        self._episode_info_keys = config.metrics.info_keys
        window_s = (config.faults.window_minutes or math.inf) * 60
        self._restart_rule = RestartRule(
            "faults.max_restarts", config.faults.max_restarts, window_s
        )
        self._early_seeds: dict[int, int] = {}
        """The seeds of the probe's games, which can thus start while JAX is still loading."""
        settings = LaunchSettings(
            executable=program.executable if program else None,
            editor_port=options.editor_port,
            base_port=options.base_port,
            timeout_s=options.timeout_s,
            log_folder=options.log_folder,
            show_output=options.show_output,
        )
        super().__init__(resolved, settings)

    def make(self, request: EnvRequest) -> ExternalEnvs[Any]:
        if request.render_mode == "rgb_array":
            raise InputError(
                "A Godot game draws only to its own window, so there is no video. To watch it, "
                "use --render."
            )
        if request.render_mode == "human":
            watching = {"show_window": True, "fixed_fps": None, "speedup": 1.0}
            self._options = self._options.model_copy(update=watching)
            if self._project_arguments:  # The engine that was found may have no graphics.
                program = find_program(GODOT.without_prefix(self.config.id), self._options)
                self._settings = self._settings._replace(executable=program.executable)
        return super().make(request)

    def probe(
        self,
        heartbeat: Heartbeat,
        source: EnvSource,
        num_envs: int,
        streams: RandomStreams,
        expected_roles: Collection[str],
        while_starting: Callable[[], None],
    ) -> Probe:
        self._early_seeds = dict(enumerate(streams.seeds("env", range(num_envs))))
        return super().probe(heartbeat, source, num_envs, streams, expected_roles, while_starting)

    def _launch(
        self, settings: LaunchSettings, envs: range, heartbeat: Heartbeat
    ) -> ExternalEnvs[Any]:
        options = self._options

        def new_game(index: int) -> GodotGame:
            seed = self._early_seeds.pop(index, None)
            return GodotGame(settings, options, self._project_arguments, index, seed)

        return GodotEnvs(
            new_game, envs, heartbeat, self._restart_rule, options, self._episode_info_keys
        )


def _refuse_unusable_settings(resolved: ResolvedConfig) -> None:
    config = resolved.config
    if config.env.wrappers:
        raise resolved.error("env.wrappers", "a Godot game takes no env.wrappers.")
    if config.env.max_episode_steps:
        raise resolved.error(
            "env.max_episode_steps",
            "a Godot game ends its own episodes. Set the AIController's Reset After.",
        )
    if config.has_ghosts:
        raise resolved.error("ghosts", "ghosts need teams, and a Godot game reports none.")
