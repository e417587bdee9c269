"""The one place where the bytes of users' files become text."""

import codecs
import json
import unicodedata
from contextlib import suppress

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, read_bytes

MAX_TEXT_BYTES = 1 << 30

_PIECE = 1 << 18
_REMEDY = (
    'save it as UTF-8, or name its encoding: encoding="cp1252" (--encoding cp1252) for Western '
    "Windows, or cp1250, cp1251, gbk, big5, shift_jis, euc_kr or mac_roman"
)


def read_text(path: PathLike, limit: int = MAX_TEXT_BYTES, encoding: str | None = None) -> str:
    """`decode_text` for a file of at most `limit` bytes."""
    return decode_text(read_bytes(path, limit), path, encoding)


def read_utf8(path: PathLike, limit: int, encoding: str | None = None) -> bytes:
    """`read_text` for a parser of UTF-8. Such a file is not copied, as JSON can be huge."""
    data = read_bytes(path, limit)
    if not encoding and json.detect_encoding(data) == "utf-8" and b"\0" not in data:
        with suppress(UnicodeError):
            pieces = (data[at : at + _PIECE] for at in range(0, len(data), _PIECE))
            if data.isascii() or all(codecs.iterdecode(pieces, "utf-8")):
                return data
    text = decode_text(data, path, encoding)
    del data  # or it would be held three times
    return text.encode()


def decode_text(data: bytes, where: object, encoding: str | None = None) -> str:
    """The text without its byte order mark, with every kind of line end as a newline.

    `encoding` is given for a whole set, so it yields to a file that is plainly UTF-16, UTF-32 or
    marked UTF-8. Code pages are never guessed: label files are too short to tell them apart.
    """
    codec: str = json.detect_encoding(data)
    if codec == "utf-8" and encoding:
        codec = encoding
    try:
        text = data.decode(codec)
    except LookupError:
        raise DataError(f"{where}: {codec!r} is not a known text encoding; {_REMEDY}") from None
    except UnicodeError as error:
        start = getattr(error, "start", 0)
        line = len((data[:start].decode(codec, "replace") + ".").splitlines())
        raise DataError(
            f"{where}, line {line}: {data[start : start + 4]!r} cannot be read as {codec}; "
            + _REMEDY
        ) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise DataError(
            f"{where}, line {line}: holds binary data, not text; check that it is the right file, "
            'or give encoding="utf-16-le" (--encoding) if it is UTF-16 without a byte order mark'
        )
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")  # joined files keep their marks


def name_key(text: str) -> str:
    """The form in which names are compared: macOS writes é as e and an accent, others as one."""
    return unicodedata.normalize("NFC", text)
