"""The manual is code: its examples run, its links resolve and the tests that it names exist."""

import ast
import contextlib
import inspect
import io
import linecache
import re
from pathlib import Path

import pytest

import rlxbuf as rb
from rlxbuf import lang

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run[^\n]*-->\n)?```python\n(.*?)```", re.S)
PUBLIC = [*rb.__all__, "bool"]


def examples(page):
    return [code for skipped, code in BLOCK.findall(page.read_text()) if not skipped]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run_and_print_what_their_comments_say(page, cuda, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__docs__"}
    try:
        for number, code in enumerate(examples(page)):
            name = f"{page.name}, example {number}"
            linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name  # as a notebook does
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(code, name, "exec"), namespace)
            for promised in re.findall(r"^\s*print\(.*\)  # (.*)$", code, re.M):
                assert promised in printed.getvalue()
    finally:
        namespace.clear()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_name_a_heading(page):
    for target, section in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.M)
        plain = [re.sub(r"\]\(.*?\)|[^\w -]", "", heading) for heading in headings]
        assert section in [heading.lower().replace(" ", "-") for heading in plain]


def test_each_guarantee_names_a_test_that_exists():
    rows = [row for row in (ROOT / "docs/guarantees.md").read_text().splitlines() if row.startswith("| ")]
    rows = [row for row in rows if not row.endswith("| Test |")]
    assert len(rows) > 30
    for row in rows:
        named = re.findall(r"`([\w/]+\.(?:py|c))(?:::(\w+))?`", row.rsplit("|", 2)[1])
        assert named, row
        for path, name in named:
            source = (ROOT / "tests" / path).read_text()
            if path.endswith(".py"):
                assert name in {node.name for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)}, row


def public_callables():
    for name in PUBLIC:
        value = getattr(rb, name)
        if not isinstance(value, rb.DType):
            yield name, value
        if isinstance(value, type) and not issubclass(value, Exception):
            members = {key: member for key, member in vars(value).items() if not key.startswith("_")}
            yield from ((f"{name}.{key}", member) for key, member in members.items() if callable(member))


def test_every_public_name_has_a_docstring_and_a_signature():
    for name, value in public_callables():
        assert inspect.getdoc(value), name
        if not isinstance(value, type):
            inspect.signature(value)


def test_the_reference_lists_every_public_name():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    names = [*PUBLIC, *lang.__all__, *(name.partition(".")[2] or name for name, _ in public_callables())]
    assert [name for name in names if name not in words] == []
