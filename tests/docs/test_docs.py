import re

import pytest
from agents import Agent
from agents.testing import ModelStep, ScriptedModel, assistant_message

import command_reference
import turnlog
from support import ROOT
from support.manual import examples, run_example
from turnlog.cli.main import TASKS, main

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


# Other tests run the examples of these two, against a mock of the providers.
RUN_HERE = [e for e in PAGES if examples(e) and e.name not in ("runs.md", "frameworks.md")]


@pytest.mark.parametrize("page", RUN_HERE, ids=lambda page: page.name)
async def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNLOG_KEY", turnlog.generate_key())
    steps = (
        ModelStep([assistant_message(f"Answer {n}", item_id=f"msg-{n}")], response_id=f"resp-{n}")
        for n in range(100)
    )
    names = {"agent": Agent(name="Support", model=ScriptedModel(steps))}
    for code in examples(page):
        await run_example(code, page, names)


def anchors(page):
    """Those that GitHub makes of the page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]+`", "", page.read_text())
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_command_reference_is_fresh():
    assert (ROOT / "docs/cli.md").read_text() == command_reference.page(), "Run `make docs`."


def test_the_help_lists_each_command_under_one_task():
    assert sorted(" ".join(TASKS.values()).split()) == sorted(main.commands)
