"""From a CTC network's output to texts, and from texts to error rates."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from rapidfuzz.distance import Levenshtein

from gluon_reid.core.dtypes import as_array
from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.core.text import name_key


@public()
def ctc_decode(
    scores: Any,
    alphabet: Sequence[str],
    lengths: Any = None,
    *,
    blank: Literal["first", "last"] = "first",
) -> list[str]:
    """The greedy reading of each image: its best class at each step, less repeats and blanks.

    Args:
        scores: Any framework's array of shape (images, steps, classes). Logits will do.
        alphabet: The symbols without the blank, such as ``dataset.alphabet``.
        lengths: How many of each image's steps are not padding. By default, all.
        blank: Where the blank is among the classes. It is first in this package's targets and in
            PyTorch, and last in a network that was trained with Gluon's ``CTCLoss``.

    Example::

        texts = ctc_decode(network(batch.images), words.alphabet, batch.sizes[:, 1] / 4)
    """
    if blank not in ("first", "last"):
        raise DataError(f"blank must be 'first' or 'last', not {blank!r}")
    symbols = ["", *alphabet] if blank == "first" else [*alphabet, ""]
    values = as_array(scores, "scores")
    if values.ndim != 3 or values.shape[2] != len(symbols):
        raise DataError(
            f"scores: expected the shape (images, steps, {len(symbols)}), for {len(alphabet)} "
            f"symbols and the blank, found {values.shape}; put the axes in that order, and give "
            "the alphabet that the network was trained on"
        )
    texts = []
    for image, steps in enumerate(_step_counts(lengths, *values.shape[:2])):
        if np.isnan(own := values[image, :steps]).any():
            raise DataError(f"scores: those of image {image} hold NaN; check the network's loss")
        best = own.argmax(axis=1)
        texts.append("".join(symbols[each] for each in best[np.diff(best, prepend=-1) != 0]))
    return texts


def _step_counts(lengths: Any, images: int, steps: int) -> list[int]:
    if lengths is None:
        return [steps] * images
    counts = np.floor(as_array(lengths, "lengths"))  # NDArrays have no `//`
    if counts.shape != (images,) or not ((counts >= 0) & (counts <= steps)).all():
        raise DataError(
            f"lengths: expected {images} counts of up to {steps} steps, found {counts.tolist()}; "
            "divide the images' widths by the network's stride, and give scores with the images "
            "on their first axis"
        )
    return counts.astype(np.int64).tolist()


@dataclass(frozen=True)
class TextScores:
    """An error rate is all texts' edits over their whole true length, so it can exceed 1.

    Attributes:
        cer: The character error rate. Spaces are characters too.
        wer: The word error rate. Any run of white space parts two words.
        accuracy: The share of texts that are read exactly.
    """

    cer: float
    wer: float
    accuracy: float

    def __str__(self) -> str:
        return f"CER {self.cer:.2%}  WER {self.wer:.2%}  read exactly {self.accuracy:.1%}"


@public()
def evaluate_texts(dataset: Any, predictions: Iterable[str]) -> TextScores:
    """Score one text for each image of a text set, or for each of a list of true texts.

    Letter case and punctuation count. An accent is joined to its letter first, as in the dataset.

    Args:
        dataset: A text set, or the true texts.
        predictions: What was read, in the same order.

    Example::

        assert evaluate_texts(["a cat"], ["a cut"]) == TextScores(cer=0.2, wer=0.5, accuracy=0)
    """
    truths = _texts(getattr(dataset, "texts", dataset), "dataset")
    found = _texts(predictions, "predictions")
    if len(found) != len(truths):
        raise DataError(
            f"predictions: expected {len(truths):,} texts, found {len(found):,}; give one for each "
            "image, in the dataset's order, with '' where nothing was read"
        )
    true_words = [text.split() for text in truths]
    if not any(true_words):
        raise DataError("dataset: has no words, so no error rate; give a labelled split")
    return TextScores(
        cer=_error_rate(truths, found),
        wer=_error_rate(true_words, [text.split() for text in found]),
        accuracy=sum(map(str.__eq__, truths, found)) / len(truths),
    )


def _texts(given: Any, where: str) -> list[str]:
    if isinstance(given, str):
        raise DataError(f"{where}: expected a list of texts, found one str; put it in a list")
    texts = []
    for index, text in enumerate(given):
        if not isinstance(text, str):
            raise DataError(
                f"{where}[{index}]: expected a str, found {type(text).__name__}; give a text set "
                "or its texts, and then what ctc_decode makes of the network's output"
            )
        texts.append(name_key(text))
    return texts


def _error_rate(truths: Sequence[Sequence[str]], found: Sequence[Sequence[str]]) -> float:
    return sum(map(Levenshtein.distance, truths, found)) / sum(map(len, truths))
