"""`pack`: writes any indexable dataset to one checked file."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, BinaryIO

from tqdm import tqdm

from gluon_reid.core.dtypes import Field
from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.files import PathLike, atomic_write, expand
from gluon_reid.core.overwriting import refuse_other_kind, refuse_overwriting
from gluon_reid.core.public import public
from gluon_reid.datasets.adapters import source_files
from gluon_reid.datasets.steps import is_random
from gluon_reid.packing.folders import has_pack_header, pack_splits
from gluon_reid.packing.header import IMAGE_FIELDS, ImageMode
from gluon_reid.packing.plan import Plan, TooNarrow
from gluon_reid.packing.splittings import fingerprint, refuse_mixing
from gluon_reid.packing.workers import RowMaker, ordered_rows, rows_in_one_pass
from gluon_reid.packing.writer import write_rows
from gluon_reid.transforms import Resize


@public()
def pack(
    dataset: Any,
    path: PathLike,
    fields: Mapping[str, Field] | None = None,
    num_workers: int = 0,
    *,
    images: ImageMode | None = None,
    height: int | None = None,
    width: int | None = None,
    progress: bool | None = None,
    allow_random: bool = False,
) -> Path:
    """Write `dataset[0]` to `dataset[len(dataset) - 1]` into the file `path`, for `PackedDataset`.

    Every value is checked against its field. The file appears only once it is whole, so a failure
    leaves an earlier one as it was. Pack a dataset without its `transform=`, and give that to
    `PackedDataset`; otherwise the transformed samples are stored.

    Args:
        dataset: Anything with `len` and indexing. A sample is a number, text, bytes or an array,
            or a tuple, named tuple, list or dict of them.
        path: The file, by convention `NAME.arrow`.
        fields: A `Field` for each value, in the samples' order. By default they are inferred.
        num_workers: Processes that load and check the samples. The file is the same for any.
        images: "encoded" keeps each image file's bytes, and "decoded" stores RGB pixels. The
            package's datasets default to the first, or to the second if resized. For other
            datasets it marks the field named "image", or else the first, as an image.
        height: Resize images to this height, and their boxes with them.
        width: The same. Given only one of the two, images keep their aspect ratio.
        progress: Whether to show a progress bar. By default, only on a terminal.
        allow_random: Store one draw of samples that are random, which are otherwise refused.

    Example::

        pack(Market1501(root, "train"), "market/train.arrow", num_workers=4, images="decoded")
        pack(pairs, "pairs.arrow", {"x": Field("float32", (None, 4)), "y": Field("int64")})
    """
    pack_together(
        {path: dataset},
        fields,
        num_workers,
        images=images,
        height=height,
        width=width,
        progress=progress,
        allow_random=allow_random,
    )
    return expand(path)


@public("gluon_reid.packing")
def pack_together(
    datasets: Mapping[Any, Any],
    fields: Mapping[str, Field] | None = None,
    num_workers: int = 0,
    *,
    images: ImageMode | None = None,
    height: int | None = None,
    width: int | None = None,
    progress: bool | None = None,
    allow_random: bool = False,
    unpacked: Mapping[str, Any] = {},
) -> None:
    """Pack the splits of one set. No file appears until all are whole.

    Args:
        datasets: The dataset for each path. The next arguments are those of `pack`.
        unpacked: The set's other splits by name, so that their packs are later known to fit these.

    >>> splits = gr.open_any("market")
    >>> paths = gr.packing.pack_together({f"packs/{name}.arrow": splits[name] for name in splits})
    """
    resize = None if height is None and width is None else Resize(height=height, width=width)
    quiet = None if progress is None else not progress  # as tqdm's `disable`
    targets = {expand(path): dataset for path, dataset in datasets.items()}
    for target in targets:
        refuse_overwriting(target, source_files(*targets.values(), *unpacked.values()))
        refuse_other_kind(target, "a pack", has_pack_header)
    try:
        plans = {}
        for target, dataset in targets.items():
            _check_arguments(dataset, target, fields, num_workers, images)
            plans[target] = Plan(dataset, target, fields, images, resize)
            # A typed set's samples are its files, which may be slow to reach in a video.
            if not allow_random and plans[target].typed_store is None and is_random(dataset):
                raise DataError(
                    "the dataset's samples are random, and a pack would repeat one draw in every "
                    "epoch; pack it without its random transform, and give that to "
                    "PackedDataset(path, transform), or pass allow_random=True if one draw is meant"
                )
        known = {name: fingerprint(dataset) for name, dataset in unpacked.items()}
        for target, plan in plans.items():
            beside = (path for path in plans if path.parent == target.parent and path != target)
            plan.other_splits = known | {path.stem: plans[path].fingerprint for path in beside}
            kept = [file for file in pack_splits(target.parent).values() if file not in targets]
            refuse_mixing(target, plan.header(), targets[target], kept)
        with ExitStack() as unfinished:
            files = {path: unfinished.enter_context(atomic_write(path)) for path in plans}
            made = unfinished.enter_context(rows_in_one_pass(plans, quiet))
            for target, plan in plans.items():
                make_row, workers = (made[target], 0) if target in made else (plan.row, num_workers)
                _write(plan, files[target], make_row, workers, quiet)
    except DataError as error:
        raise DataError(f"cannot write {target}: {error}") from error


def _check_arguments(
    dataset: Any, target: Path, fields: Any, num_workers: int, images: Any
) -> None:
    require_int("num_workers", num_workers, minimum=0)
    if target.is_dir():
        raise DataError("expected the path of a file, found a folder; add a file name")
    if isinstance(dataset, str) or not all(hasattr(dataset, n) for n in ("__len__", "__getitem__")):
        raise DataError(
            f"expected a dataset with len() and indexing, found {type(dataset).__name__}; "
            "open the dataset first, or make a list of the samples"
        )
    if fields is not None and not (
        isinstance(fields, Mapping)
        and fields
        and all(isinstance(field, Field) for field in fields.values())
    ):
        raise DataError(
            "fields must map names to Fields, as in {'label': Field('int64')}, "
            f"not {fields!r:.80}"
        )
    if images not in (None, *IMAGE_FIELDS):
        raise DataError(f"images must be 'encoded' or 'decoded', not {images!r}")


def _write(
    plan: Plan, file: BinaryIO, make_row: RowMaker, workers: int, quiet: bool | None
) -> None:
    """Write the pack, starting again whenever a late sample widens an inferred field."""
    while True:
        with (
            closing(ordered_rows(make_row, plan.length, workers)) as rows,
            tqdm(rows, plan.target.name, plan.length, unit=" samples", disable=quiet) as counted,
        ):
            try:
                return write_rows(file, plan.header(), counted)
            except TooNarrow as narrow:
                name, wider = narrow.args
                plan.fields[name] = wider
        file.seek(0)
        file.truncate()
