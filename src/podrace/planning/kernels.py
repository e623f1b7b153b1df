"""Decides whether a run uses the CPU kernels, and which library of them."""

from collections.abc import Mapping

from podrace.config.algorithms import traits_of
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config
from podrace.core.spaces import RoleSpec
from podrace.native import library
from podrace.native.coverage import covers
from podrace.native.library import LibraryName


def wanted_library(config: Config) -> LibraryName | None:
    """Either library can act. Choose the one that the learner needs, to compile only one."""
    if not config.kernels:
        return None
    return "replay" if traits_of(config.algorithm).replays else "ppo"


def load_likely_libraries(resolved: ResolvedConfig) -> None:
    """Start compiling now, which overlaps the probe and the import of JAX."""
    if name := wanted_library(resolved.config):
        library.load_in_background(name)
        if resolved.awaits_choice:
            library.load_in_background("replay")


def usable_library(config: Config) -> LibraryName | None:
    name = wanted_library(config)
    return name if name and library.load(name) else None


def covers_all_roles(config: Config, specs: Mapping[str, RoleSpec]) -> bool:
    covered = all(covers(spec, config.network_of(role)) for role, spec in specs.items())
    return covered and usable_library(config) is not None


def kernel_warnings(config: Config, specs: Mapping[str, RoleSpec]) -> list[tuple[str, str]]:
    name = wanted_library(config)
    would_help = any(covers(spec, config.network_of(role)) for role, spec in specs.items())
    if name and would_help and (reason := library.why_unavailable(name)):
        return [("no_kernels", f"Learning will be slower without the CPU kernels: {reason}")]
    return []
