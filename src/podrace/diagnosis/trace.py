"""The sampled spans in Chrome's trace format, which Perfetto opens."""

from collections.abc import Mapping
from typing import Any

from podrace.core.spans import Threads


def trace_events(rounds: Mapping[int, Threads]) -> dict[str, Any]:
    spans = [
        (name, number, *raw)
        for number, threads in rounds.items()
        for name, thread in threads.items()
        for raw in thread.raw
    ]
    origin = min((start for *_, start, _ in spans), default=0.0)
    ids = {name: i + 1 for i, name in enumerate(dict.fromkeys(name for name, *_ in spans))}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": {"name": name}}
        for name, tid in ids.items()
    ]
    for name, number, kind, start, end in spans:
        begins, ends = (round((moment - origin) * 1e6) for moment in (start, end))
        place = {"pid": 1, "tid": ids[name], "ts": begins, "dur": ends - begins}
        events.append({"ph": "X", "name": kind, **place, "args": {"round": number}})
    return {"traceEvents": events, "displayTimeUnit": "ms"}
