"""The suspect labels of an inspected set, from a model's features."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.datasets.joined_images import join_images
from gluon_reid.formats.reid.records import DISTRACTOR
from gluon_reid.images import ImageStore
from gluon_reid.inspection.figures import labels_of
from gluon_reid.inspection.survey import Inspection
from gluon_reid.metrics.labelling import Suspect, centred, suspect_labels
from gluon_reid.metrics.reports import Card, Strip
from gluon_reid.packing.splittings import roles_of

_EXAMPLES = 5  # of each of a suspect's two labels


class Suspects(NamedTuple):
    """A set's labelled images, each once, and those of them that are in doubt."""

    images: ImageStore
    labels: np.ndarray
    features: np.ndarray
    found: list[Suspect]

    def describe(self, suspect: Suspect) -> str:
        """One line for a suspect."""
        if suspect.kind == "identity":
            return f"{suspect.label} and {suspect.likelier} may be one identity"
        path = self.images.paths[suspect.row]
        return f"{path}: is under {suspect.label}, but looks more like {suspect.likelier}"

    def strips(self, most: int) -> list[Strip]:
        """Each of the first suspects, beside the nearest images of both its labels."""
        units, strips = centred(self.features), []
        for suspect in self.found[:most]:
            cards = [Card(self.images, suspect.row, f"under {suspect.label}", "red")]
            for label, frame in ((suspect.label, "blue"), (suspect.likelier, "green")):
                rows = np.setdiff1d(np.flatnonzero(self.labels == label), suspect.row)
                nearest = rows[np.argsort(-units[rows] @ units[suspect.row])[:_EXAMPLES]]
                cards += [Card(self.images, row, label, frame) for row in nearest.tolist()]
            strips.append(Strip(self.describe(suspect), cards))
        return strips


def find_suspects(inspection: Inspection, encode: Callable[[ImageStore], np.ndarray]) -> Suspects:
    """Compare the labels of all the splits together. `encode` gives the features of images."""
    datasets = {name: each for name, each in inspection.datasets.items() if labels_of(each)}
    if not datasets:
        raise DataError(f"{inspection.path}: has no identities or classes; leave out --model")
    labels = []
    for split, dataset in datasets.items():
        # Some benchmarks number their training people and their test people separately.
        is_apart = "train" in roles_of(split) and not getattr(dataset, "shares_identities", True)
        labels += [f"{split}/{label}" if is_apart else label for label in labels_of(dataset)]
    images = join_images([dataset.images for dataset in datasets.values()])
    places = [dataset.describe(row) for dataset in datasets.values() for row in range(len(dataset))]
    sound = {place: row for row, place in enumerate(places) if place not in inspection.unreadable}
    rows = np.array(sorted(sound.values()), np.int64)
    if inspection.notes.get("distractors"):
        rows = rows[np.array(labels)[rows] != DISTRACTOR]
    images, names = images.take(rows), np.array(labels)[rows]
    features = encode(images)
    return Suspects(images, names, features, suspect_labels(features, names))
