"""gluon_reid's contestants. They keep to public names, so that an older checkout can run them."""

from collections.abc import Iterable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import gluon_reid as gr
from benchmarks.loaders.contestant import Configurations
from benchmarks.loaders.inputs import DETECTION_BATCH, HEIGHT, REID_BATCH, SIDE, WIDTH, Inputs
from gluon_reid import backend, transforms

_REID = transforms.reid_train(height=HEIGHT, width=WIDTH)


def images_of(batches: Iterable[Any]) -> Iterator[np.ndarray]:
    """Each batch's images, without a copy."""
    for batch in batches:
        images = batch[0] if isinstance(batch, tuple | list) else batch
        yield backend.readable_view(images) if hasattr(images, "asnumpy") else np.asarray(images)


def _reid(dataset: gr.Dataset, label: str, **options: object) -> Configurations:
    loader = gr.DataLoader(dataset, REID_BATCH, shuffle=True, last_batch="discard", **options)
    yield label, partial(images_of, loader)


def _market(inputs: Inputs) -> gr.Dataset:
    return gr.Market1501(inputs.market, transform=_REID)


def jpeg(inputs: Inputs) -> Configurations:
    return _reid(_market(inputs), "2 workers", num_workers=2)


def threads(inputs: Inputs) -> Configurations:
    return _reid(_market(inputs), "2 threads", num_workers=2, thread_pool=True)


def numpy_arrays(inputs: Inputs) -> Configurations:
    return _reid(_market(inputs), "2 workers", num_workers=2, arrays="numpy")


def torch_arrays(inputs: Inputs) -> Configurations:
    import_module("torch")
    return _reid(_market(inputs), "2 workers", num_workers=2, arrays="torch")


def uint8(inputs: Inputs) -> Configurations:
    """Not the same job: it leaves normalising to the device."""
    transform = transforms.reid_train(height=HEIGHT, width=WIDTH, normalize=False)
    return _reid(gr.Market1501(inputs.market, transform=transform), "2 workers", num_workers=2)


def no_worker(inputs: Inputs) -> Configurations:
    return _reid(_market(inputs), "reid_train", num_workers=0)


def strong(inputs: Inputs) -> Configurations:
    transform = transforms.reid_train(height=HEIGHT, width=WIDTH, strong=True)
    return _reid(gr.Market1501(inputs.market, transform=transform), "strong", num_workers=0)


def one_worker(inputs: Inputs) -> Configurations:
    return _reid(_market(inputs), "1 thread", num_workers=1, thread_pool=True)


def processes(inputs: Inputs) -> Configurations:
    return _reid(_market(inputs), "2 processes", num_workers=2, thread_pool=False)


def one_process(inputs: Inputs) -> Configurations:
    return _reid(_market(inputs), "1 process", num_workers=1, thread_pool=False)


def decoded_pack(inputs: Inputs) -> Configurations:
    path = inputs.folder / "decoded.arrow"
    if not path.exists():
        gr.pack(gr.Market1501(inputs.market), path, images="decoded")
    return _reid(gr.PackedDataset(path, _REID), "2 workers", num_workers=2)


def stock_loader(inputs: Inputs) -> Configurations:
    dataset = _market(inputs)
    loader = import_module("mxnet").gluon.data.DataLoader(
        dataset,
        REID_BATCH,
        sampler=gr.ShuffleSampler(len(dataset)),
        last_batch="discard",
        batchify_fn=dataset.batchify(),
        num_workers=2,
    )
    yield "2 processes", partial(images_of, loader)


def _detection(workers: int, inputs: Inputs) -> Configurations:
    transform = transforms.detection_train(height=SIDE, width=SIDE)
    dataset = gr.CocoDetection(inputs.coco_json, inputs.coco_images, transform)
    loader = gr.DataLoader(dataset, DETECTION_BATCH, shuffle=True, num_workers=workers)
    yield f"{workers} workers", partial(images_of, loader)


detection = partial(_detection, 2)
detection_preset = partial(_detection, 0)
