"""Decides whether a run uses the CPU kernels, and which library of them."""

from collections.abc import Mapping

from podrace.config.algorithms import traits_of
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config
from podrace.core.spaces import RoleSpec
from podrace.native import library
from podrace.native.bfloat16 import product_speedup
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


def kernel_warnings(
    config: Config, specs: Mapping[str, RoleSpec], *, learns_on_cpu: bool
) -> list[tuple[str, str]]:
    name = wanted_library(config)
    covered = [role for role, spec in specs.items() if covers(spec, config.network_of(role))]
    if not (name and covered):
        return []
    if (kernels := library.load(name)) is None:
        reason = library.why_unavailable(name)
        return [("no_kernels", f"Learning will be slower without the CPU kernels: {reason}")]
    uses_bfloat16 = any(config.network_of(role).precision == "bfloat16" for role in covered)
    if uses_bfloat16 and learns_on_cpu and (speedup := product_speedup(kernels)) < 1:
        text = (
            f"On this CPU, a matrix product takes {1 / speedup:.1f} times as long in bfloat16 as "
            "in float32. Leave network.precision unset."
        )
        return [("slow_precision", text)]
    return []


def bfloat16_speedup(config: Config, specs: Mapping[str, RoleSpec]) -> float:
    """Return how many times as fast the run's products would become in bfloat16."""
    name = wanted_library(config)
    is_float32 = all(config.network_of(role).precision == "float32" for role in specs)
    if name and is_float32 and covers_all_roles(config, specs):
        kernels = library.load(name)
        if kernels and kernels.has_bfloat16_instructions():
            return product_speedup(kernels)
    return 1.0
