"""The manual's links, anchors and flags lead somewhere, and its example of an analysis runs."""

import re
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest

from rasteer_core import analyses
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.study import setup_of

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


def test_the_example_analysis_runs(study, tmp_path, monkeypatch):
    files = dict(re.findall(r"```python\n# analyses/(\S+)\n(.*?)```", read(ROOT / "docs/architecture.md"), re.DOTALL))
    files["norms/passes/__init__.py"] = read(ROOT / "rasteer_core/analyses/probe/passes/__init__.py")
    (tmp_path / "norms/passes").mkdir(parents=True)
    for name, source in files.items():
        (tmp_path / name).write_text(source)
    monkeypatch.setattr(analyses, "__path__", [*analyses.__path__, str(tmp_path)])
    query = partial(import_module("rasteer_core.analyses.norms.norms").norms, setup_of(study), 4)

    plain = query(UNSTEERED).compute()
    steered = query(Intervention({"L0H1": 2.0})).compute()
    assert steered.by_head[0] == pytest.approx(plain.by_head[0] * [1, 2, 1, 1])
    assert "largest output" in repr(plain) and plain.plot().data and "We averaged" in plain.methods
