"""Draws each episode's signals, as functions of the model's time."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from podrace.config.parameters import SamplerConfig
from podrace.core.errors import InputError
from podrace.core.references import load_reference
from podrace.fmu.description import Variable
from podrace.fmu.signal_options import CsvConfig, SignalConfig, StepsConfig
from podrace.fmu.time_series import TimeSeries

Waveform = Callable[[float], float]


class Signal(NamedTuple):
    """A signal whose settings have been checked."""

    name: str
    config: SignalConfig
    variable: Variable | None
    """What it sets in the FMU. Without one, only the observation and the rules read it."""
    series: TimeSeries | None


class EpisodeSignals:
    """The signals of one episode."""

    def __init__(self, signals: Sequence[Signal], rng: np.random.Generator) -> None:
        """Each signal gets its own stream, so that it is the same however long the episode is."""
        self._signals = signals
        self._offsets: dict[Hashable, float] = {}
        self._waveforms = list(map(self._draw, signals, rng.spawn(len(signals))))

    def at(self, time: float) -> list[float]:
        """Return every signal's value. The time is rounded, so that no step comes late."""
        time = float(f"{time:.14g}")
        return [waveform(time) for waveform in self._waveforms]

    def for_model(self, values: Sequence[float]) -> dict[str, float]:
        """Of the values that `at` gave, return those that the FMU takes."""
        pairs = zip(self._signals, values, strict=True)
        return {signal.name: value for signal, value in pairs if signal.variable}

    def _draw(self, signal: Signal, rng: np.random.Generator) -> Waveform:
        def draw(*numbers: SamplerConfig) -> list[float]:
            return [number.sampler.draw(rng) for number in numbers]

        config = signal.config
        if config.constant:
            (value,) = draw(config.constant)
            return lambda _: value
        if step := config.step:
            start, before, after = draw(step.time, step.before, step.after)
            return lambda time: before if time < start else after
        if ramp := config.ramp:
            start, duration, *ends = draw(ramp.time, ramp.duration, ramp.before, ramp.after)
            line = TimeSeries([start, start + max(duration, 0.0)], ends)
            return lambda time: line.at(time, hold=False)
        if config.steps:
            return _staircase(config.steps, rng)
        if config.csv and signal.series:
            return _from_file(config.csv, signal.series, self._offset(config.csv, rng))
        return _from_function(signal.name, config.function, rng)

    def _offset(self, config: CsvConfig, rng: np.random.Generator) -> float:
        """Columns of one file share a draw, so that the sun and the wind are the same day's."""
        sampler = config.offset.sampler
        offset = self._offsets.setdefault((config.file, sampler), sampler.draw(rng))
        return offset - offset % config.offset_multiple if config.offset_multiple else offset


def _staircase(config: StepsConfig, rng: np.random.Generator) -> Waveform:
    sampler = config.value.sampler
    values: dict[int, float] = {}

    def waveform(time: float) -> float:
        step = math.floor(time / config.every + 1e-9)
        if step not in values:
            values.clear()  # Time only goes forward.
            values[step] = sampler.draw(rng)
        return values[step]

    return waveform


def _from_file(config: CsvConfig, series: TimeSeries, offset: float) -> Waveform:
    hold = config.interpolation == "hold"
    first, length = series.times[0], series.times[-1] - series.times[0]
    if config.repeat and length:
        return lambda time: series.at(first + (time + offset - first) % length, hold=hold)
    return lambda time: series.at(time + offset, hold=hold)


def _from_function(name: str, function: Any, rng: np.random.Generator) -> Waveform:
    setting = f"env.kwargs.signals.{name}"
    of_time = (load_reference(function) if isinstance(function, str) else function)(rng)
    if not callable(of_time):
        raise InputError(
            f"{setting}: the function returned {of_time!r}. It gets a random generator for each "
            "episode, and must return a function of time, such as `lambda time: 2 * time`."
        )

    def waveform(time: float) -> float:
        value = of_time(time)
        try:
            if math.isfinite(value):
                return float(value)
        except TypeError:
            pass
        raise InputError(f"{setting}: at time {time:g} it is {value!r}, and not a finite number.")

    return waveform


def describe_short_file(signal: Signal, start_time: float, stop_time: float | None) -> str | None:
    """Say so if an episode may go beyond the rows between which a signal interpolates."""
    config, series = signal.config.csv, signal.series
    if not (config and series) or config.repeat or config.interpolation == "hold":
        return None
    sampler = config.offset.sampler
    offsets = sampler.numbers[:1] if sampler.kind == "normal" else sampler.numbers
    first = start_time + min(offsets)
    last = (start_time if stop_time is None else stop_time) + max(offsets)
    rounding = 1e-9 * (last - first)
    if series.times[0] <= first + rounding and last - rounding <= series.times[-1]:
        return None
    return (
        f"The signal {signal.name!r} is needed from time {first:g} to {last:g}, and {config.file} "
        f"goes from {series.times[0]:g} to {series.times[-1]:g} s. Beyond that, the nearest row is "
        "held. Add rows, or set repeat."
    )
