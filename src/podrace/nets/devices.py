"""Starts JAX, finds the devices that a layout names, and explains why a GPU is not in use."""

import importlib.util
import os
import sys
from typing import Any, NamedTuple

import jax

from podrace.config.devices import DeviceLayout
from podrace.core.cards import query_cards
from podrace.core.environ import gpu_memory_on_demand
from podrace.core.errors import InputError, install_hint
from podrace.diagnosis.facts import DeviceUse
from podrace.nets import backends
from podrace.nets.compiled import configure_jax

_start_errors: list[RuntimeError] = []
"""Why JAX could not start an accelerator, if it could not."""

_CPU_ADVICE = "Use --devices cpu, or for virtual ones set JAX_NUM_CPU_DEVICES before JAX starts."


class Devices(NamedTuple):
    """The JAX devices that run inference, and those that run the updates."""

    actors: tuple[Any, ...]
    learners: tuple[Any, ...]

    @property
    def actors_on_cpu(self) -> bool:
        """Whether workers could run the inference instead, and get the same result."""
        return [(device.platform, device.id) for device in self.actors] == [("cpu", 0)]

    @property
    def separate(self) -> bool:
        """Whether inference and learning use different devices of the same kind."""
        same_kind = self.actors[0].platform == self.learners[0].platform
        return same_kind and not set(self.actors) & set(self.learners)

    def passed_over(self) -> bool:
        """Whether JAX has an accelerator, and the run learns on the CPU."""
        return backends.is_cpu(self.learners[0]) and not backends.is_cpu(start_jax()[0])

    def use(self) -> DeviceUse:
        """Return the summary that `explain` needs."""
        available = start_jax()
        return DeviceUse(
            actors_on_cpu=backends.is_cpu(self.actors[0]),
            learners_on_cpu=backends.is_cpu(self.learners[0]),
            learners=len(self.learners),
            shared=bool(set(self.actors) & set(self.learners)),
            available=len(available),
        )

    def names(self) -> dict[str, list[str]]:
        return {job: [*map(_name, devices)] for job, devices in self._asdict().items()}


def _name(device: Any) -> str:
    kind = "" if device.platform == "cpu" else f" ({device.device_kind})"
    return f"{device.platform}:{device.id}{kind}"


def start_jax() -> list[Any]:
    """Return JAX's default devices. A GPU's memory is then taken as it is needed."""
    configure_jax()
    with gpu_memory_on_demand():
        try:
            return jax.local_devices()
        except RuntimeError as error:
            if os.environ.get("JAX_PLATFORMS"):
                raise InputError(f"JAX cannot start what JAX_PLATFORMS asks for: {error}") from None
            _start_errors.append(error)  # A busy GPU, say. `unused_card` reports it.
            jax.config.update("jax_platforms", "cpu")
            return jax.local_devices()


def find_devices(text: str, *, heavy_inference: bool, heavy_learning: bool) -> Devices:
    """Return the devices that `layout.devices` names.

    `auto` gives each job to the first device if it is heavy enough, and otherwise to the CPU.
    """
    available = start_jax()
    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        cpu = available[0]
    if text == "auto":
        return Devices(
            actors=(available[0] if heavy_inference else cpu,),
            learners=(available[0] if heavy_learning else cpu,),
        )

    def pick(indices: tuple[int, ...] | None) -> tuple[Any, ...]:
        if indices is not None and max(indices) >= len(available):
            listed = ", ".join(f"{i} is {_name(device)}" for i, device in enumerate(available))
            advice = unused_card() or (_CPU_ADVICE if available[0] == cpu else "")
            raise InputError(
                f"layout.devices {text} needs device {max(indices)}, which does not exist. The "
                f"devices are: {listed}. {advice}".strip()
            )
        return (cpu,) if indices is None else tuple(available[index] for index in indices)

    actors, learners = DeviceLayout.parse(text)
    return Devices(actors=pick(actors), learners=pick(learners))


def acting_device(text: str, env_is_jax: bool) -> Any:
    """Return the device on which a stored run plays. It may be on a machine with fewer devices."""
    try:
        return find_devices(text, heavy_inference=env_is_jax, heavy_learning=False).actors[0]
    except InputError:
        return start_jax()[0]


def learns_on_accelerator(text: str) -> bool:
    """Whether a run with these `layout.devices` would, if its work were heavy enough."""
    learns_on_cpu = text != "auto" and DeviceLayout.parse(text).learners is None
    return not learns_on_cpu and not backends.is_cpu(start_jax()[0])


def unused_card() -> str | None:
    """If there is an NVIDIA card and JAX has only the CPU, say why, and what to do."""
    if start_jax()[0].platform != "cpu" or not (cards := query_cards("name")):
        return None
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if os.environ.get("JAX_PLATFORMS") == "cpu" or hidden:
        variable = "CUDA_VISIBLE_DEVICES" if hidden else "JAX_PLATFORMS"
        cause = f"{variable} hides it. Unset that variable to use it."
    elif sys.platform == "win32":
        cause = "JAX has no GPU build for Windows. Run podrace in WSL2, with its cuda extra."
    elif not any(map(importlib.util.find_spec, ("jax_cuda12_plugin", "jax_cuda13_plugin"))):
        cause = f"JAX's CUDA plugin is not installed. {install_hint('cuda')}"
    else:
        cause = f"CUDA did not start{_cuda_error()}. Update the driver, and unset LD_LIBRARY_PATH."
    return f"The {cards[0]} is not in use: {cause}"


def _cuda_error() -> str:
    """Return JAX's reason for not starting CUDA, in brackets, or else an empty string."""
    try:
        jax.devices("cuda")
    except RuntimeError as error:
        first_line = str(_start_errors[0] if _start_errors else error).partition("\n")[0]
        return f" ({first_line})"
    return ""
