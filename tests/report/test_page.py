import json
from html.parser import HTMLParser

import numpy as np
import pytest

import podrace
from tests.support import env_with, train
from tests.support.browser import CHROMIUM, open_page
from tests.support.games import game_with

NAME_WITH_HTML = "<a href='x'>&amp;</script><!--<img src=x onerror=console.log(1)>"


class Page(HTMLParser):
    """The tags, the text that a reader sees, and the charts' data."""

    def __init__(self, source):
        super().__init__()
        self.tags = []
        self.texts = []
        self.charts = {}
        self._inside = None, {}
        before, _, rest = source.partition("<script>")  # plotly.js would take seconds to parse.
        self.feed(before + rest.partition("</script>")[2])

    def handle_starttag(self, tag, attrs):
        self._inside = tag, dict(attrs)
        self.tags.append(self._inside)

    def handle_data(self, data):
        tag, attributes = self._inside
        if attributes.get("type") == "application/json":
            self.charts[self.texts[-1]] = json.loads(data)["data"]
        elif tag not in ("script", "style", "title"):
            self.texts.append(data)

    def count(self, name):
        return sum(name in attributes.get("class", "").split() for _, attributes in self.tags)


def test_training_leaves_a_report_that_opens_with_the_verdict():
    run = train("CartPole-v1", "run", metrics={"report": True})
    page = Page((run.path / "report.html").read_text())
    explanation = podrace.explain(run)
    assert page.texts[:3] == ["run", explanation["learning"]["text"], explanation["verdict"]]
    curve, target = page.charts["Return against env steps"]
    assert target["y"] == [475, 475]
    assert not [title for title in page.charts if title.startswith("How old")]
    rows = [row for row in run.metrics if "mean_return" in row]
    assert curve["x"] == [row["env_steps"] for row in rows]
    assert curve["y"] == pytest.approx([row["mean_return"] for row in rows], rel=1e-5)
    assert not [tag for tag, attributes in page.tags if {"src", "href"} & attributes.keys()]


@pytest.mark.long
def test_seeds_of_one_config_make_a_band():
    runs = [train(env_with("Matching"), f"s{seed}", seed=seed) for seed in range(3)]
    other = train(env_with("Matching"), "other", algorithm={"gamma": 0.5})
    page = Page(podrace.write_report(*runs, other).read_text())
    low, high, middle, alone = page.charts["Return against env steps"]
    assert (middle["name"], alone["name"]) == (
        "algorithm.gamma=0.99 (3 runs)",
        "algorithm.gamma=0.5",
    )
    returns = np.sort([[row["mean_return"] for row in run.metrics] for run in runs], axis=0)
    np.testing.assert_allclose([low["y"], middle["y"], high["y"]], returns, rtol=1e-5)


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_chromium_draws_every_chart_and_names_stay_text():
    env = game_with("Duel", names=[NAME_WITH_HTML, "mouse"])
    self_play = {"turn_steps": 256, "snapshot_every": 128}
    run = train(env, "<b>run", self_play=self_play, stop={"steps": 2048})
    flags = "--window-size=400,800", "--virtual-time-budget=10000"
    dom, console = open_page(podrace.write_report(run), *flags)
    page = Page(dom)
    assert console == []
    assert page.count("js-plotly-plot") == len(page.charts) == 7
    assert page.count("errorbar") == len(run.league["ratings"]) > 0
    assert f"<b>run: {NAME_WITH_HTML}" in page.texts, "the legend has the name as it was given"
    assert NAME_WITH_HTML in page.texts, "and so has the table of roles"
    assert not {"img", "b"} & {tag for tag, _ in page.tags}
    assert "x" not in [
        value for _, attributes in page.tags for key, value in attributes.items() if "href" in key
    ]
