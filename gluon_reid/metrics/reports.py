"""Pages of captioned images, each a single HTML file with no script and no link."""

import base64
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from html import escape
from pathlib import Path, PurePath
from typing import NamedTuple

from PIL import Image

from gluon_reid.core.errors import DataError, printable
from gluon_reid.core.files import PathLike, atomic_write, expand
from gluon_reid.core.overwriting import refuse_other_kind
from gluon_reid.images import ImageStore

_THUMBNAIL = 128, 128
_START = '<!doctype html><html lang="en"><meta name="generator" content="gluon_reid">'
_HEAD = """<meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.4 system-ui, sans-serif; margin: 1.5em; color: #222; overflow-wrap: anywhere }
p { margin: .3em 0; white-space: pre-wrap }
h3 { font-size: 1em; margin: .5em 0 }
table { border-collapse: collapse; margin: 1em 0 }
th, td { padding: .2em 1.5em .2em 0; text-align: left; border-bottom: 1px solid #ddd }
section { content-visibility: auto; contain-intrinsic-size: auto 260px; border-top: 1px solid #ddd }
section div { display: flex; flex-wrap: wrap; gap: 8px; margin-bottom: .5em }
figure { margin: 0; width: min-content; min-width: 92px; font-size: 11px; --colour: #ddd }
img { display: block; height: 128px; object-fit: contain; border: 3px solid var(--colour) }
figcaption { white-space: pre-wrap }
small { display: block; font-size: 1em; color: #555 }
.blue { --colour: #1f5fd6 } .green { --colour: #1a8a3a }
.red { --colour: #d62727 } .orange { --colour: #f0a000 }
</style>"""

Table = Sequence[Sequence[str]]  # its first row has the headings


class Card(NamedTuple):
    """An image of a store, with a caption and a frame: blue, green, red, orange, or none."""

    images: ImageStore
    row: int
    caption: str = ""
    frame: str = ""


class Strip(NamedTuple):
    """Images under a heading."""

    heading: str
    cards: Sequence[Card]


class Chapter(NamedTuple):
    """A part of a page. Its text, tables and strips come in that order."""

    heading: str
    lines: Sequence[str] = ()
    tables: Sequence[Table] = ()
    strips: Sequence[Strip] = ()


def aligned(table: Table) -> list[str]:
    """A table as lines for a terminal: names on the left, and figures to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for name, *rest in table
    ]


def check_report_path(path: PathLike) -> None:
    """Refuse a name that is no web page's, or a file that is not one of our reports."""
    if expand(path).suffix.lower() not in (".html", ".htm"):
        raise DataError(f"{path}: expected a web page's name; end it in .html")

    def is_own(target: Path) -> bool:
        with target.open("rb") as file:
            return file.read(len(_START)) == _START.encode()

    refuse_other_kind(path, "a report of gluon_reid", is_own)


def write_report(
    path: PathLike, title: str, chapters: Iterable[Chapter], sources: Iterable[PathLike]
) -> Path:
    """Write the page. An image that cannot be read says so in its place.

    Pages get shared, so the folders above `sources`, which are its data and models, are not named.
    """
    check_report_path(path)
    places = [expand(source) for source in sources]
    parents = {each.parent for own in places for each in (own, own.resolve())}
    above = sorted((os.path.join(each, "") for each in parents if each.name), key=len, reverse=True)
    private = re.compile(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, above))})")
    with atomic_write(path) as file:
        file.writelines(f"{part}\n".encode() for part in _page(title, chapters, private))
    return expand(path)


def _page(title: str, chapters: Iterable[Chapter], private: re.Pattern[str]) -> Iterator[str]:
    def element(tag: str, text: str) -> str:
        return f"<{tag}>{_text(private.sub('', text))}</{tag}>"

    thumbnail = cache(_thumbnail)
    yield _START + _HEAD + element("title", title) + element("h1", title)
    for chapter in chapters:
        yield element("h2", chapter.heading)
        yield from (element("p", line) for line in chapter.lines)
        for headings, *rows in chapter.tables:
            yield "<table><tr>" + "".join(element("th", cell) for cell in headings)
            yield from ("<tr>" + "".join(element("td", cell) for cell in row) for row in rows)
            yield "</table>"
        for strip in chapter.strips:
            yield f"<section>{element('h3', strip.heading)}<div>"
            for images, row, caption, frame in strip.cards:
                path = PurePath(private.sub("", images.paths[row]))
                if path.is_absolute():  # A manifest or an embeddings file may point anywhere.
                    path = PurePath(*path.parts[-2:])
                lines = "\n".join(map(_text, caption.splitlines()))
                yield (
                    f'<figure class="{frame}" title="{_text(str(path))}">{thumbnail(images, row)}'
                    f"<figcaption>{lines}{element('small', path.name)}</figcaption>"
                    "</figure>"
                )
            yield "</div></section>"


def _text(text: str) -> str:
    return escape(printable(text))


def _thumbnail(images: ImageStore, row: int) -> str:
    try:
        picture = Image.fromarray(images.read(row))
    except DataError:
        return "<p>(cannot be read)</p>"
    picture.thumbnail(_THUMBNAIL)
    picture.save(encoded := io.BytesIO(), "JPEG", optimize=True)
    data = base64.b64encode(encoded.getvalue()).decode()
    width = min(round(128 * picture.width / picture.height), 256)
    return f'<img alt="" loading="lazy" width="{width}" src="data:image/jpeg;base64,{data}">'
