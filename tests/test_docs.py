"""The Python samples of each page run, in order, and so do the tests that they define."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def test_the_samples_run(pytester):
    pages = [page for page in PAGES if samples(page)]
    for page in pages:
        source = "\n\n".join([*samples(page), "def test_the_page_has_run():\n    pass"])
        (pytester.path / f"test_{page.stem.replace('-', '_')}.py").write_text(source, "utf-8")
    result = pytester.runpytest_subprocess("--strict-markers", "-rA")
    # The README's test is there to show its failure.
    shown = re.search(r"^```text\n(.*?)^```", PAGES[0].read_text("utf-8"), re.MULTILINE | re.DOTALL)
    result.stdout.fnmatch_lines(re.sub(r":\d+", ":*", shown[1]).splitlines(), consecutive=True)
    assert result.parseoutcomes()["failed"] == 1
    assert sum(line.endswith("test_the_page_has_run") for line in result.outlines) == len(pages)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
