"""Every snippet in the README and the docs runs, and so does every example."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(
    path for path in ROOT.glob("examples/**/*.py") if "--quick" in path.read_text() or "__main__" in path.read_text()
)


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
def test_snippets(python, tmp_path, page):
    (tmp_path / "page.py").write_text("\n".join(snippets(page)), encoding="utf-8")
    python("page.py")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_links_show_every_figure():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert not [figure.name for figure in ROOT.glob("docs/figures/*") if f"figures/{figure.name}" not in manual]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_examples(python, example):
    python(example, "--quick")
