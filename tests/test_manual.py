"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from daskcluster.cli import main
from tests.support.expectations import allow_warnings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(page):
    """Its Python blocks, and its commands on the example data, in order. Others need a bucket or a server."""
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
        if language == "python" and "s3://" not in code:
            yield code
        elif language == "sh":
            lines = code.replace("\\\n", " ").splitlines()
            pattern = r"daskcluster ((fit|predict) .*examples/|(show|runs) out/)"
            yield from (shlex.split(line, comments=True)[1:] for line in lines if re.match(pattern, line))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[] if page.name == "README.md" else [pytest.mark.system])
        for page in PAGES
        if any(examples(page))
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    for folder in ("examples", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for example in examples(page):
        if isinstance(example, str):
            # The penguins have gaps, and one page shows what unscaled columns do.
            with allow_warnings("Dropped", "swamps the distances"):
                exec(compile(example, page.name, "exec"), names)
        else:
            assert main(example) == 0


@each_page
def test_links_lead_to_files_and_headings(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}, (
                target
            )


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)\)", PAGES[0].read_text(encoding="utf-8"))
    # The site's front page stands in for the README.
    assert {page.name for page in PAGES[1:]} - set(listed) == {"index.md"}
