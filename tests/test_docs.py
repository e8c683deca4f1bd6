"""The manual's links, anchors and flags lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = [path for folder in ("rasteer_core", "pages", "benchmarks", "scripts") for path in (ROOT / folder).rglob("*.py")]


def read(path):
    return path.read_text(encoding="utf-8")


def prose_of(page):
    return re.sub(r"^```.*?^```", "", read(page), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, source):
    name, _, anchor = link.partition("#")
    target = source.parent / name if name else source
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_pages_that_code_and_notebooks_name_exist():
    text = "".join(map(read, [*CODE, *ROOT.glob("examples/*.ipynb")]))
    links = re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", text)
    assert links
    assert [link for link in links if not resolves(link, ROOT / "README.md")] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*?\]\((.*?)\)", read(PAGES[0]), re.MULTILINE))
    assert listed == {page.relative_to(ROOT).as_posix() for page in PAGES[1:]}


def test_named_flags_exist():
    defined = set(re.findall(r'"(--[a-z][a-z-]*)"', "".join(map(read, CODE))))
    named = set(re.findall(r"[ `](--[a-z][a-z-]*)", "".join(map(read, PAGES))))
    assert named - defined == set()
