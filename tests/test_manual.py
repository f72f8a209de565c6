"""The manual's code runs, and the manual names all that is public."""

import io
import re
import tokenize
from importlib.util import find_spec

import pytest

import graphc
from graphc.passes.operators import OPERATORS
from tests.release.pinned import V0_1_0
from tests.support import child
from tools.reference import public_modules

PAGES = [child.ROOT / "README.md", *sorted((child.ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def script_of(text):
    """A page's Python blocks as one script, with each line where it is on the page."""
    lines = [""] * text.count("\n")
    for block in BLOCK.finditer(text):
        first = text.count("\n", 0, block.start(2))
        for k, line in enumerate(block[2].splitlines()):
            lines[first + k] = line.removeprefix(block[1])
    return "\n".join(lines)


def names_in_code(text):
    """The names in a page's inline code and Python blocks, less comments, strings and keywords of calls."""
    spans = re.findall(r"`([^`\n]*)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    tokens = tokenize.generate_tokens(io.StringIO(script_of(text)).readline)
    names = {name for span in spans for name in re.findall(r"\b\w+\b(?!=)", re.sub(r'"[^"]*"', "", span))}
    return names | {t.string for t in tokens if t.type == tokenize.NAME and not t.line.startswith("=", t.end[1])}


def test_a_script_keeps_the_pages_line_numbers():
    page = "text\n```python\na = 1\n```\n```sh\nmake\n```\n- item\n  ```python\n  b = 2\n  ```\n"
    assert {k: line for k, line in enumerate(script_of(page).split("\n"), 1) if line} == {3: "a = 1", 10: "b = 2"}


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda page: page.name)
@pytest.mark.sampled(10)
def test_the_code_of_a_page_runs(page, tmp_path):
    text = page.read_text()
    assert len(BLOCK.findall(text)) == text.count("```python"), "a block is not closed"
    if re.search(r"^(import|from) (graphc\.)?torch\b", script_of(text), re.MULTILINE) and not find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(script_of(text))
    child.run(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')", cwd=tmp_path)


def test_only_a_name_in_code_counts_as_documented():
    page = 'Load `save(path, mode="zeros")`.\n```python\nx = f("ones", full=1)  # empty\n```\n```text\neye\n```\n'
    assert names_in_code(page) == {"save", "path", "x", "f"}


@pytest.mark.parametrize("module", list(public_modules()), ids=lambda module: module.__name__)
def test_the_manual_names_all_that_a_public_module_exports(module):
    """On a page that names the module too, so that `metric.create` does not pass for `init.create`."""
    spellings = {module.__name__.rpartition(".")[2]} | {name for name, value in vars(graphc).items() if value is module}
    pages = [names_in_code(page.read_text()) for page in PAGES]
    documented = {name for names in pages if names & spellings for name in names}
    assert [name for name in module.__all__ if name not in documented] == []


def test_the_manual_names_every_member_that_the_first_release_lacked():
    """Public names are kept for good. A member counts on a page that names a class which has it, or as an operator."""
    released = {tuple(name.split(".")[-2:]) for name in V0_1_0.names}
    pages = [names_in_code(page.read_text()) for page in PAGES]
    exported = (getattr(module, name) for module in public_modules() for name in module.__all__)
    missing = set()
    for cls in {thing for thing in exported if isinstance(thing, type)}:
        own = [base for base in cls.__mro__ if base.__module__.startswith("graphc")]
        classes = {base.__name__ for base in own}
        documented = {name for names in pages if names & classes for name in names} | set(OPERATORS)
        missing |= {
            f"{base.__name__}.{member}"
            for base in own
            for member in vars(base)
            if member[0] != "_" and member not in documented and not any((c, member) in released for c in classes)
        }
    assert sorted(missing) == []


def links_of(page):
    """Each link's file, and its heading or nothing."""
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)", prose)
    return [(page.parent / target if target else page, heading) for target, heading in links]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_to_files_and_headings(page):
    links = links_of(page)
    assert [target for target, _ in links if not target.exists()] == []
    assert [(target.name, heading) for target, heading in links if heading and heading not in anchors_of(target)] == []


def test_the_index_lists_every_page():
    index = child.ROOT / "docs/README.md"
    assert set(PAGES[1:]) - {index} - {target for target, _ in links_of(index)} == set()
