"""Refuses names of classes or identities that are spelled almost alike."""

import re
import unicodedata
from collections.abc import Iterable

from gluon_reid.core.errors import Report

_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])")
_LEADING_ZEROS = re.compile(r"(?<![\d.,])0+(?=\d)")


def spelling_key(name: str) -> str:
    """What alike names share: no case, leading zeros, invisible marks or breaks between words."""
    visible = "".join(each for each in name if unicodedata.category(each) != "Cf")
    plain = unicodedata.normalize("NFKC", visible).casefold().strip().rstrip(".")
    plain = plain.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return _LEADING_ZEROS.sub("", _BETWEEN_WORDS.sub("", plain))


def refuse_alike(
    names: Iterable[str], what: str, where: object, report: Report, exact_names: bool = False
) -> None:
    """Report an error for names such as `Ana` and `ana`, or `007` and `7`.

    Args:
        names: The names, with or without repeats.
        what: What they are, in the plural: "classes" or "identities".
        where: The file or folder that has them.
        report: Takes the errors.
        exact_names: The user's word that such names are different.
    """
    firsts: dict[str, str] = {}
    for name in () if exact_names else sorted(set(names)):
        if (first := firsts.setdefault(spelling_key(name), name)) != name:
            report.error(
                where,
                f"the {what} {first!r} and {name!r} are spelled almost alike; spell them the same "
                "if they are one, or pass exact_names=True (--exact-names) if they are two",
            )
