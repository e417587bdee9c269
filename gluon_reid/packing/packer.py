"""`pack`: any indexable dataset to one checked file."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, BinaryIO

from tqdm import tqdm

from gluon_reid.core.dtypes import Field
from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.files import PathLike, atomic_write, expand
from gluon_reid.core.overwriting import refuse_overwriting
from gluon_reid.formats.sources import source_files
from gluon_reid.packing.folders import is_pack
from gluon_reid.packing.header import IMAGE_FIELDS, ImageMode
from gluon_reid.packing.one_pass import rows_in_one_pass
from gluon_reid.packing.plan import Plan, TooNarrow
from gluon_reid.packing.workers import RowMaker, ordered_rows
from gluon_reid.packing.writer import write_rows
from gluon_reid.transforms import Resize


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
) -> Path:
    """Write `dataset[0]` to `dataset[len(dataset) - 1]` into the file `path`, for `PackedDataset`.

    Every value is checked against its field. The file appears only once it is whole, so a failure
    leaves an earlier one as it was. Pack a dataset without its `transform=`, and give that to
    `PackedDataset`; otherwise the transformed samples are stored, with one draw of any randomness.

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

    Example::

        pack(Market1501(root, "train"), "market/train.arrow", num_workers=4, images="decoded")
        pack(pairs, "pairs.arrow", {"x": Field("float32", (None, 4)), "y": Field("int64")})
    """
    options: dict[str, Any] = {"images": images, "height": height, "width": width}
    pack_together({Path(path): dataset}, fields, num_workers, progress=progress, **options)
    return expand(path)


def pack_together(
    datasets: Mapping[Path, Any],
    fields: Mapping[str, Field] | None = None,
    num_workers: int = 0,
    *,
    images: ImageMode | None = None,
    height: int | None = None,
    width: int | None = None,
    progress: bool | None = None,
) -> None:
    """`pack` for several paths, none of which appears until all are whole: splits stay a set.

    >>> splits = gr.open_any("market")
    >>> paths = gr.packing.pack_together({f"packs/{name}.arrow": splits[name] for name in splits})
    """
    resize = None if height is None and width is None else Resize(height=height, width=width)
    for path in datasets:
        _refuse_other_files(expand(path), datasets.values())
    try:
        with ExitStack() as unfinished:
            plans, files = {}, {}
            for path, dataset in datasets.items():
                target = expand(path)
                _check_arguments(dataset, target, fields, num_workers, images)
                plans[target] = Plan(dataset, fields, images, resize)
                files[target] = unfinished.enter_context(atomic_write(target))
            made = unfinished.enter_context(rows_in_one_pass(plans, progress))
            for target, plan in plans.items():
                file = files[target]
                source = (made[target], 0) if target in made else (plan.row, num_workers)
                while not _write(plan, file, target.name, *source, progress):
                    file.seek(0)
                    file.truncate()
    except DataError as error:
        raise DataError(f"cannot write {target}: {error}") from error


def _refuse_other_files(target: Path, datasets: Iterable[Any]) -> None:
    refuse_overwriting(target, source_files(*datasets))
    # A dataset does not keep the names of its annotations, and a user's own may read anything.
    if os.path.isfile(target) and target.stat().st_size and not is_pack(target):
        raise DataError(f"{target}: exists, and is not a pack; choose another name")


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
    plan: Plan,
    file: BinaryIO,
    name: str,
    make_row: RowMaker,
    num_workers: int,
    progress: bool | None,
) -> bool:
    """False if a late sample widened an inferred field, so that the pack must start again."""
    header = plan.header()
    hidden = None if progress is None else not progress
    with (
        closing(ordered_rows(make_row, plan.length, num_workers)) as rows,
        tqdm(rows, name, plan.length, unit=" samples", disable=hidden) as counted,
    ):
        try:
            write_rows(file, header, counted)
        except TooNarrow as narrow:
            field_name, wider = narrow.args
            plan.fields[field_name] = wider
            return False
    return True
