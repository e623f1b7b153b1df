"""The notation for device layouts, such as `a0_l12`: actors on device 0, learners on 1 and 2."""

import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

_ALIASES = {"1gpu": "a0_l0", "cpu": "acpu_lcpu"}
_DEVICES = r"(cpu|\d+(?:,\d+)*,?)"


class DeviceLayout(NamedTuple):
    """The devices that act and those that learn.

    Each is a tuple of indices into JAX's default devices, or None for the CPU.
    """

    actors: tuple[int, ...] | None
    learners: tuple[int, ...] | None

    @classmethod
    def parse(cls, text: str) -> "DeviceLayout":
        """Read a layout. Each digit is one device, unless there are commas.

        So `a0_l9,10` learns on devices 9 and 10, and `a0_l10,` learns on device 10.
        """
        match = re.fullmatch(f"a{_DEVICES}_l{_DEVICES}", _ALIASES.get(text, text), re.ASCII)
        if match is None:
            raise ValueError(
                "must be auto, cpu, 1gpu, or a layout such as a0_l12 (actors on device 0, learners "
                "on 1 and 2) or acpu_l0"
            )
        return cls(actors=_parse_devices(match[1]), learners=_parse_devices(match[2]))


def _parse_devices(text: str) -> tuple[int, ...] | None:
    if text == "cpu":
        return None
    indices = tuple(map(int, text.strip(",").split(",") if "," in text else text))
    if len(set(indices)) < len(indices):
        raise ValueError("must not list a device twice for one job")
    return indices


def _validate_layout(text: str) -> str:
    if text != "auto":
        DeviceLayout.parse(text)
    return text


DeviceText = Annotated[str, AfterValidator(_validate_layout)]
