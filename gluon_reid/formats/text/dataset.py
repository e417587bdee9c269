"""Images of text, with targets for a CTC loss."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.backend import to_numpy
from gluon_reid.batchify import PadTexts
from gluon_reid.core.columns import Strings, path_column
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.public import public
from gluon_reid.core.samples import TextSample
from gluon_reid.core.text import name_key
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.formats.common.options import ColumnRoles
from gluon_reid.formats.common.paths import report_unlisted
from gluon_reid.formats.common.splits import splits_of_paths
from gluon_reid.formats.tables.labels import LabelOptions, alphabet_of, in_alphabet, read_labels
from gluon_reid.formats.tables.nearby import tables_near
from gluon_reid.formats.text.reader import labels_from_folder
from gluon_reid.images import ImageFiles, ImageStore
from gluon_reid.transforms.engine.groups import Columns

BLANK = 0


class TextDataset(ImageDataset[TextSample]):
    """Yields `TextSample(image, target)`: int64 indices, of which 0 is kept for the CTC blank.

    Attributes:
        texts: Each image's text.
        alphabet: The symbols, as a str. `alphabet[i]` has the index `i + 1`.
        num_classes: The outputs that a network needs: the symbols and the blank.
    """

    columns = (*ImageDataset.columns, "texts")
    suits_threads = True

    def __init__(
        self,
        images: ImageStore,
        texts: Strings,
        alphabet: str,
        transform: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(images, transform)
        self._check_column("texts", texts)
        self.texts: Strings = texts
        self.use_alphabet(alphabet)

    def use_alphabet(self, alphabet: str) -> None:
        """Number the symbols as in `alphabet`, which must have all that the texts use."""
        self.alphabet: str = alphabet
        self.num_classes: int = len(alphabet) + 1
        self._indices = {symbol: index for index, symbol in enumerate(alphabet, 1)}

    def annotate(self, index: int, image: np.ndarray) -> TextSample:
        return TextSample(image, self.encode(self.texts[index]))

    def _annotated(self, indices: np.ndarray, sizes: np.ndarray) -> Columns:
        # As a column, the targets cost the steps nothing.
        targets = map(self.encode, self.texts.take(indices))
        return Columns(TextSample, np.fromiter(targets, object, len(indices)))

    def batchify(self, round_to: int | None = None, pad_val: int = BLANK) -> PadTexts:
        """Pads images to the batch's largest or to a multiple of `round_to`, and pads targets."""
        return PadTexts(round_to, pad_val)

    def encode(self, text: str) -> np.ndarray:
        """The int64 target for `text`: the index of each character."""
        text = name_key(text)
        if not self._indices.keys() >= set(text):
            in_alphabet(text, self._indices, repr(text), Report())
        return np.fromiter(map(self._indices.__getitem__, text), np.int64, len(text))

    def decode(self, indices: Any, *, merge_repeats: bool = False) -> str:
        """The text of one target, without blanks and padding.

        Args:
            indices: One row of indices, in any framework's array.
            merge_repeats: Read a run of one index as one symbol, as in a network's output.
        """
        steps = np.asarray(to_numpy(indices))
        if steps.ndim != 1:
            raise DataError(f"expected one row of indices, found shape {steps.shape}; loop over it")
        if merge_repeats:
            steps = steps[np.diff(steps, prepend=BLANK) != 0]
        wrong = steps[~np.isin(steps, np.arange(-1, self.num_classes))]
        if wrong.size:
            raise DataError(
                f"expected indices up to {len(self.alphabet)}, found {wrong[0]}; decode with the "
                "alphabet that the network was trained on"
            )
        return "".join(self.alphabet[int(index) - 1] for index in steps if index > BLANK)


@public()
class TextImages(TextDataset):
    """Images of text, labelled by a table, by a text file beside each, or by their names.

    Args:
        root: The folder of the images.
        table: A CSV, TSV, text or JSON Lines file of paths and texts, with or without a header.
            Without it, texts come from `1.gt.txt` or `1.txt` beside `1.png`, from Hugging Face's
            `metadata.csv` or `metadata.jsonl`, or else from the files' names.
        transform: Applied to each sample.
        columns: The heading or position of "path", "text" and "split", where they are unclear.
        text_column: A column to read exactly as typed, whatever its cells look like.
        alphabet: The symbols, by default all that occur, sorted. Give a test set the training
            set's, so that both use the same indices.
        encoding: That of the text files, if they are not Unicode.
        skip_unmatched: Leave out images without a text, and texts without an image.
        exact_names: The files' names are the texts, even if they look numbered.
        report: Takes what the reader finds.

    Example::

        train = TextImages("words", "train.csv")
        test = TextImages("words", "test.csv", alphabet=train.alphabet)
    """

    def __init__(
        self,
        root: PathLike,
        table: PathLike | None = None,
        transform: Callable[..., Any] | None = None,
        *,
        columns: ColumnRoles | None = None,
        text_column: str | int | None = None,
        alphabet: Iterable[str] | None = None,
        encoding: str | None = None,
        skip_unmatched: bool = False,
        exact_names: bool = False,
        report: Report | None = None,
    ) -> None:
        self.report: Report = report or Report()
        folder = expand(root)
        options = LabelOptions(
            columns, encoding, skip_unmatched, exact_names, text_column=text_column
        )
        if table is None:
            labels = labels_from_folder(folder, options, self.report)
        else:
            labels = read_labels(
                tables_near(folder, table)[0], folder, "text", options, self.report
            )
            report_unlisted([label.path for label in labels], self.report)
        if not labels and not self.report.problems:
            raise DataError(f"{table or folder}: found no labelled images; check the path")
        symbols = alphabet_of((label.value for label in labels), alphabet)
        known = set(symbols)
        labels = [
            each for each in labels if in_alphabet(each.value, known, each.where, self.report)
        ]
        images = ImageFiles(path_column([label.path for label in labels]))
        super().__init__(images, Strings(label.value for label in labels), symbols, transform)
        self._splits = Strings(label.split for label in labels)
        self.report.warn(table or folder)


def divided(whole: TextImages, root: Path) -> dict[str, TextImages]:
    """The splits that a table's column gives, or else its images' folders, if there are several."""
    stated, rows = list(whole._splits), dict[str, list[int]]()
    for row, name in enumerate(stated if any(stated) else splits_of_paths(list(whole.paths), root)):
        rows.setdefault(name, []).append(row)
    return {name: whole.sample(own) for name, own in rows.items() if len(rows) > 1}
