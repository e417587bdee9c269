"""Builds the manual's site into build/site, with Zensical: `python docs/build_site.py`.

The pages are laid out as the repository is, so that the same links work in both. The menu is the
README's table of pages, and the reference is the docstrings of the names in docs/api.md.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
PAGES = BUILD / "pages"
INDEX = "docs/api.md"
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
NAME = re.compile(r"`(\w+)`")
# A section of the index that has a reference page: its title, its module and the rest.
SECTION = re.compile(r"^## ([^\n]+)\n\nIn `([\w.]+)`(.*?)(?=^## |\Z)", re.MULTILINE | re.DOTALL)


def main() -> int:
    shutil.rmtree(PAGES, ignore_errors=True)
    topics = _topics()
    for uri in {"README.md", *(uri for pages in topics.values() for uri in pages)}:
        text = _read(uri)
        _write(uri, _with_linked_files(uri, SECTION.sub(_linked, text) if uri == INDEX else text))
    reference = []
    for title, module, text in SECTION.findall(_read(INDEX)):
        reference.append("reference/{}.md".format(re.sub(r"\W+", "-", title.lower())))
        entries = "".join(f"\n::: {module}.{name}\n" for name in _names(text))
        _write(reference[-1], f"# {title}\n\nIn `{module}`.\n{entries}")

    _write("site.css", _read("docs/site.css"))
    config = yaml.safe_load(_read("docs/site.yml"))
    menu = {"Home": "README.md", **topics, "Reference": reference}
    config["nav"] = [{title: pages} for title, pages in menu.items()]
    (BUILD / "mkdocs.yml").write_text(yaml.safe_dump(config), "utf-8")
    build = [sys.executable, "-m", "zensical", "build", "--clean", "--strict"]
    return subprocess.run(build, cwd=BUILD).returncode


def _read(uri: str) -> str:
    return (ROOT / uri).read_text("utf-8")


def _write(uri: str, content: str | bytes) -> None:
    (PAGES / uri).parent.mkdir(parents=True, exist_ok=True)
    (PAGES / uri).write_bytes(content.encode() if isinstance(content, str) else content)


def _rows(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.startswith("|")]


def _names(section: str) -> list[str]:
    return NAME.findall("".join(_rows(section)))


def _linked(section: re.Match[str]) -> str:
    """A section of the index, with each name linked to its entry in the reference."""
    text = section[0]
    for name in _names(section[3]):
        text = text.replace(f"`{name}`", f"[`{name}`][{section[2]}.{name}]")
    return text


def _with_linked_files(page: str, text: str) -> str:
    """Copy the examples, configs and pictures that a page links to."""

    def copy(link: re.Match[str]) -> str:
        file = (ROOT / page).parent.joinpath(link[0]).resolve()
        if file.suffix == ".md" or not file.is_file():
            return link[0]
        ending = "" if file.suffix in (".png", ".jpg", ".svg") else ".txt"  # shown, not downloaded
        _write(file.relative_to(ROOT).as_posix() + ending, file.read_bytes())
        return link[0] + ending

    return LINK.sub(copy, text)


def _topics() -> dict[str, list[str]]:
    """The pages of each row in the README's table."""
    section = _read("README.md").partition("\n## Manual\n")[2].partition("\n## ")[0]
    return {row.split("|")[1].strip(): LINK.findall(row) for row in _rows(section)[2:]}


if __name__ == "__main__":
    sys.exit(main())
