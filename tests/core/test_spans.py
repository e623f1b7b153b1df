import pytest

from podrace.core import spans
from podrace.diagnosis.profile import attribute_wall_time, slowest_stage


def test_each_moment_is_charged_once_to_the_innermost_span(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(spans, "perf_counter", lambda: now[0])
    timer = spans.Timer("test")
    now[0] += 1
    with spans.span("learn") as phase:
        now[0] += 2
        with spans.span("compile"):
            now[0] += 4
        with spans.inclusive_span("evaluate"), spans.span("env"):
            now[0] += 8
        now[0] += 16
        phase.turn("save")
        now[0] += 32

    assert timer.drain().wall == {"other": 1, "learn": 18, "compile": 4, "evaluate": 8, "save": 32}
    assert sum(timer.drain().wall.values()) == 0


def test_waiting_is_attributed_to_the_busiest_actor():
    def thread(**wall):
        return spans.Spans("thread", wall, {}, [])

    actors = [thread(env=1, wait_weights=9), thread(env=6, inference=2, wait_weights=2)]

    waited_less = attribute_wall_time(thread(wait_actors=4, learn=3), actors, first=False)
    waited_more = attribute_wall_time(thread(wait_actors=9, learn=3), actors, first=False)

    assert waited_less == {"learn": 3, "env": 3, "inference": 1}
    assert waited_more == {"learn": 3, "env": 6, "inference": 2, "transfer": 1}


@pytest.mark.parametrize(
    ("seconds", "overlapped", "expected"),
    [
        ({"env": 6, "learn": 3, "compile": 50}, False, "env"),
        ({"env": 3, "inference": 2, "record": 2}, False, "inference"),
        ({"env": 4, "inference": 2, "learn": 4}, False, "balanced"),
        ({"env": 4, "learn": 6}, False, "learner"),
        ({"env": 4, "learn": 6}, True, "env"),
        ({"env": 1, "learn": 9}, True, "learner"),
    ],
)
def test_bottleneck(seconds, overlapped, expected):
    assert slowest_stage(seconds, overlapped=overlapped) == expected
