"""gluon_reid's contestants."""

from functools import partial

import gluon_reid as gr
from benchmarks.loaders.contestant import Configurations
from benchmarks.loaders.inputs import DETECTION_BATCH, HEIGHT, REID_BATCH, SIDE, WIDTH, Inputs
from benchmarks.loaders.mxnet_peers import images_of, mx
from gluon_reid import transforms

_REID = transforms.reid_train(height=HEIGHT, width=WIDTH)


def _reid(dataset: gr.Dataset, label: str, **options: object) -> Configurations:
    loader = gr.DataLoader(dataset, REID_BATCH, shuffle=True, last_batch="discard", **options)
    yield label, partial(images_of, loader)


def _market(inputs: Inputs) -> gr.Dataset:
    return gr.Market1501(inputs.market, transform=_REID)


def jpeg(inputs: Inputs) -> Configurations:
    return _reid(_market(inputs), "2 threads", num_workers=2)


def uint8(inputs: Inputs) -> Configurations:
    """Not the same job: it leaves normalising to the device."""
    transform = transforms.reid_train(height=HEIGHT, width=WIDTH, normalize=False)
    return _reid(gr.Market1501(inputs.market, transform=transform), "2 threads", num_workers=2)


def one_worker(inputs: Inputs) -> Configurations:
    return _reid(_market(inputs), "1 thread", num_workers=1)


def processes(inputs: Inputs) -> Configurations:
    return _reid(_market(inputs), "2 processes", num_workers=2, thread_pool=False)


def one_process(inputs: Inputs) -> Configurations:
    return _reid(_market(inputs), "1 process", num_workers=1, thread_pool=False)


def decoded_pack(inputs: Inputs) -> Configurations:
    path = inputs.folder / "decoded.arrow"
    if not path.exists():
        gr.pack(gr.Market1501(inputs.market), path, images="decoded")
    return _reid(gr.PackedDataset(path, _REID), "2 threads", num_workers=2)


def stock_loader(inputs: Inputs) -> Configurations:
    dataset = _market(inputs)
    loader = mx.gluon.data.DataLoader(
        dataset,
        REID_BATCH,
        sampler=gr.ShuffleSampler(len(dataset)),
        last_batch="discard",
        batchify_fn=dataset.batchify(),
        num_workers=2,
    )
    yield "2 processes", partial(images_of, loader)


def detection(inputs: Inputs) -> Configurations:
    transform = transforms.detection_train(height=SIDE, width=SIDE)
    dataset = gr.CocoDetection(inputs.coco_json, inputs.coco_images, transform)
    loader = gr.DataLoader(dataset, DETECTION_BATCH, shuffle=True, num_workers=2)
    yield "2 threads", partial(images_of, loader)
