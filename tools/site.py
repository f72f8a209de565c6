"""Builds the manual and the reference as a site with search: `python -m tools.site [FOLDER]`.

It fails on a broken link, and on a public name that has no docstring.
"""

from __future__ import annotations

import argparse
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.cmd.build import build_main

import graphc
from tools import reference

ROOT = Path(__file__).parents[1]
_ABOUT = ["CONTRIBUTING", "CHANGELOG"]
_STYLE = ".highlight pre { white-space: pre-wrap; }"  # lines of code are longer than the page is wide
_SETTINGS = {
    "project": "graphc",
    "release": graphc.__version__,
    "extensions": ["myst_parser", "sphinx.ext.autodoc", "tools.site"],
    "html_theme": "furo",
    "html_title": f"graphc {graphc.__version__}",
    "html_static_path": ["static"],
    "html_css_files": ["graphc.css"],
    "html_show_copyright": False,
    "html_copy_source": False,
    "nitpicky": True,  # a link to a name has to lead somewhere too
    "smartquotes": False,
    "myst_heading_anchors": 4,
    "default_role": "code",  # docstrings put code between single backticks
    "autodoc_typehints": "none",
    "add_module_names": False,
    "toc_object_entries_show_parents": "hide",
}


def setup(app: Sphinx) -> None:
    """Sphinx calls this, since the module is among its extensions."""
    app.connect("autodoc-process-docstring", _escape_markup)
    app.connect("autodoc-process-signature", _hide_private_constructor)


def _hide_private_constructor(app: Sphinx, kind: str, name: str, *rest: Any) -> tuple[str, None] | None:
    return ("", None) if kind == "class" and name.rpartition(".")[2] in reference.NEVER_CONSTRUCTED else None


def _escape_markup(app: Sphinx, kind: str, name: str, thing: Any, options: Any, lines: list[str]) -> None:
    """In a docstring's prose, `*` and `|` are mathematics. Code between backticks and examples stay as they are."""
    in_example = False
    for k, line in enumerate(lines):
        in_example = bool(line) and (in_example or line.startswith((">>>", " ")))
        if not in_example:
            lines[k] = re.sub(r"(`[^`]*`)|([*|])", lambda found: found[1] or f"\\{found[2]}", line)


def manual_pages() -> list[str]:
    """In the order of the manual's index. A page that it does not link to comes last."""
    present = sorted(path.stem for path in (ROOT / "docs").glob("*.md"))
    linked = re.findall(r"\]\(([\w-]+)\.md", (ROOT / "docs/README.md").read_text("utf-8"))
    return [f"docs/{name}" for name in dict.fromkeys(["README", *linked, *present]) if name in present]


def _navigation(caption: str, pages: list[str]) -> str:
    return "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```", ""])


def write_sources(folder: Path) -> None:
    """The pages lie as they do in the repository, so that their links hold. The README is the front page."""
    for name in ("docs", "examples"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("LICENSE", *(f"{page}.md" for page in _ABOUT)):
        shutil.copy(ROOT / name, folder)
    for page in (folder / "docs").glob("*.md"):
        page.write_text(page.read_text("utf-8").replace("](../README.md", "](../index.md"), "utf-8")
    modules = reference.pages(reference.public_modules())
    (folder / "reference").mkdir()
    for name, text in modules.items():
        (folder / "reference" / f"{name}.rst").write_text(text + "\n", "utf-8")
    sections = {"Manual": manual_pages(), "Reference": [f"reference/{name}" for name in modules], "Project": _ABOUT}
    navigation = "".join(_navigation(caption, pages) for caption, pages in sections.items())
    (folder / "index.md").write_text((ROOT / "README.md").read_text("utf-8") + navigation, "utf-8")
    (folder / "static").mkdir()
    (folder / "static/graphc.css").write_text(_STYLE, "utf-8")
    (folder / "conf.py").write_text("".join(f"{name} = {value!r}\n" for name, value in _SETTINGS.items()), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.site", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "build/site")
    site = parser.parse_args().folder
    if missing := reference.undocumented(reference.public_modules()):
        raise SystemExit("These public names have no docstring:\n  " + "\n  ".join(missing))
    with tempfile.TemporaryDirectory() as scratch:
        write_sources(sources := Path(scratch, "sources"))
        if build_main(["--quiet", "--fail-on-warning", "-d", f"{scratch}/doctrees", str(sources), str(site)]):
            raise SystemExit("The site has the faults that are listed above.")
    print(f"Open {site / 'index.html'}")


if __name__ == "__main__":
    main()
