"""The notation for device layouts, such as `a0_l12`: actors on device 0, learners on 1 and 2."""

import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

_ALIASES = {"1gpu": "a0_l0", "cpu": "acpu_lcpu"}
_LIST = r"(cpu|\d+(?:,\d+)*,?)"


class DeviceLayout(NamedTuple):
    """Indices among JAX's default devices, or None for the CPU."""

    actors: tuple[int, ...] | None
    learners: tuple[int, ...] | None

    @classmethod
    def parse(cls, text: str) -> "DeviceLayout":
        """Each digit is a device, unless there are commas: `a0_l9,10`, or `a0_l10,` for one."""
        match = re.fullmatch(f"a{_LIST}_l{_LIST}", _ALIASES.get(text, text), re.ASCII)
        if match is None:
            raise ValueError(
                "must be auto, cpu, 1gpu, or a layout such as a0_l12 (actors on device 0, learners "
                "on 1 and 2) or acpu_l0"
            )
        lists = [
            None
            if part == "cpu"
            else tuple(map(int, part.strip(",").split(",") if "," in part else part))
            for part in match.groups()
        ]
        if any(found and len(set(found)) < len(found) for found in lists):
            raise ValueError("must not list a device twice for one job")
        return cls(*lists)


def _checked(text: str) -> str:
    if text != "auto":
        DeviceLayout.parse(text)
    return text


DeviceText = Annotated[str, AfterValidator(_checked)]
