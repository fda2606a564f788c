"""The links between the manual's pages, with anchors as GitHub makes them."""

import re

import pytest

from tests.project.sources import ROOT

pytestmark = pytest.mark.once

GUIDES = sorted((ROOT / "docs").glob("*.md"))
README = ROOT / "README.md"


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The (file, anchor) of each relative link and image."""
    for target in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page))):
        if ":" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *GUIDES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file), f"{file.name} has no heading for #{anchor}"


def test_the_readme_leads_to_every_page():
    linked = {file for file, _ in links(README)}
    assert GUIDES
    assert not [page.name for page in GUIDES if page.resolve() not in linked]
