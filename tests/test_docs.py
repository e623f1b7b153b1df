import re

from pydantic import BaseModel

from podrace.config.algorithms import BUILT_IN
from podrace.config.league import GhostsConfig
from podrace.config.parameters import LessonConfig
from podrace.config.schema import Config, RoleConfig
from tests.support import ROOT, train

OTHER_SECTIONS = {"roles": RoleConfig, "ghosts": GhostsConfig, "parameters": LessonConfig}


def test_every_setting_is_described_in_its_section():
    sections = dict(
        re.findall(
            r"## `?([\w ]+)`?\n(.*?)(?=\n## |\Z)", (ROOT / "docs/config.md").read_text(), re.DOTALL
        )
    )
    for name, field in Config.model_fields.items():
        is_section = isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel)
        models = (
            BUILT_IN.values() if name == "algorithm" else [field.annotation] if is_section else []
        )
        if name in OTHER_SECTIONS:
            is_section, models = True, [OTHER_SECTIONS[name]]
        assert is_section or f"`{name}`" in sections["Top level"]
        assert not [
            key
            for model in models
            for key in model.model_fields
            if f"`{key}`" not in sections[name]
        ]


def test_every_metric_and_summary_key_is_described():
    run, page = train("CartPole-v1", eval={"every_steps": 512}), (ROOT / "docs/runs.md").read_text()
    names = [
        name for name in (*run.metrics[-1], *run.summary) if not name.startswith(("time/", "lag/"))
    ]
    assert not [name for name in names if f"`{name}`" not in page]


def test_links_lead_to_files_and_headings():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([^)#:]+)#?([\w-]*)\)", page.read_text()):
            assert (page.parent / file).exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(), re.MULTILINE)
                assert anchor in [
                    heading.lower().replace(" ", "-").strip("`?") for heading in headings
                ]
