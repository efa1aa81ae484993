"""The examples of the manual: each page's Python blocks run in order, and print what it shows."""

import contextlib
import io
import operator
import re
from pathlib import Path

import pytest

import crnjax

ROOT = Path(__file__).parent.parent
# A block of code, and the block of its output if one follows at once.
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for code, shown in EXAMPLE.findall(page.read_text("utf-8")):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, page.name, "exec"), names)
        if shown:
            assert printed.getvalue().split() == shown.split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "module", ["", "fitting", "inference", "perceptron", "plot", "solvers", "structure"]
)
def test_the_reference_has_every_public_name(module):
    entries = re.findall(r"^::: crnjax\.(\S+)", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    listed = [operator.attrgetter(entry)(crnjax) for entry in entries]
    package = getattr(crnjax, module) if module else crnjax
    public = {name: getattr(package, name) for name in package.__all__}
    assert [name for name, x in public.items() if callable(x) and x not in listed] == []
