"""GluonCV in the stock loader, and MXNet's ImageRecordIter."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.loaders import inputs as job
from benchmarks.loaders.contestant import Configurations
from benchmarks.loaders.ours import images_of
from gluon_reid.backend import import_gluoncv

import mxnet as mx  # isort: skip  # on Python 3.12 it must follow gluon_reid


def _stock_loaders(dataset: Any, batch_size: int, batchify_fn: Any = None) -> Configurations:
    def epoch(threads: bool) -> Callable[[], Iterator[np.ndarray]]:
        loaders: list[Any] = []

        def run() -> Iterator[np.ndarray]:
            if not loaders:  # workers start only for the configuration that is run
                options = {"batchify_fn": batchify_fn, "num_workers": 2, "thread_pool": threads}
                loaders.append(
                    mx.gluon.data.DataLoader(dataset, batch_size, True, None, "discard", **options)
                )
            return images_of(loaders[0])

        return run

    dataset[0]  # a hybrid block's first call is not safe in threads
    yield "2 processes", epoch(threads=False)
    yield "2 threads", epoch(threads=True)


def _people(inputs: job.Inputs) -> Any:
    blocks = import_gluoncv().data.transforms.block
    vision = mx.gluon.data.vision.transforms
    transform = vision.Compose(
        [
            vision.Resize((job.WIDTH, job.HEIGHT)),
            vision.RandomFlipLeftRight(),
            blocks.RandomCrop((job.WIDTH, job.HEIGHT), pad=job.PADDING, interpolation=1),
            vision.ToTensor(),
            blocks.RandomErasing(mean=job.MEAN),
            vision.Normalize(job.MEAN, job.STD),
        ]
    )
    files = mx.gluon.data.ArrayDataset(*inputs.reid_files())
    return files.transform_first(mx.image.imread).transform_first(transform)


def gluoncv(inputs: job.Inputs) -> Configurations:
    return _stock_loaders(_people(inputs), job.REID_BATCH)


def gluoncv_preset(inputs: job.Inputs) -> Configurations:
    loader = mx.gluon.data.DataLoader(_people(inputs), job.REID_BATCH, True, None, "discard")
    yield "no workers", partial(images_of, loader)


def _letterbox(gcv: Any, path: str, boxes: np.ndarray) -> tuple[Any, np.ndarray]:
    images, bbox = gcv.data.transforms.image, gcv.data.transforms.bbox
    image = mx.image.imread(path)
    height, width = image.shape[:2]
    scale = job.SIDE / max(height, width)
    size = (round(width * scale), round(height * scale))
    image = images.imresize(image, *size, interp=1)
    left, top = (job.SIDE - size[0]) // 2, (job.SIDE - size[1]) // 2
    margins = (top, job.SIDE - size[1] - top, left, job.SIDE - size[0] - left)
    image = mx.image.copyMakeBorder(image, *margins, values=(114, 114, 114))
    image, flips = images.random_flip(image, px=0.5)
    boxes = bbox.translate(bbox.resize(boxes, (width, height), size), left, top)
    boxes = bbox.flip(boxes, (job.SIDE, job.SIDE), flip_x=flips[0])
    return mx.nd.image.normalize(mx.nd.image.to_tensor(image), job.MEAN, job.STD), boxes


def gluoncv_detection(inputs: job.Inputs) -> Configurations:
    gcv = import_gluoncv()
    coco = json.loads(inputs.coco_json.read_text())
    rows: list[list[Any]] = [[] for _ in coco["images"]]
    for box in coco["annotations"]:
        x, y, width, height = box["bbox"]
        rows[box["image_id"]].append([x, y, x + width, y + height, box["category_id"]])
    boxes = [np.array(row or [[-1] * 5], np.float32) for row in rows]
    paths = [str(inputs.coco_images / image["file_name"]) for image in coco["images"]]
    dataset = mx.gluon.data.ArrayDataset(paths, boxes).transform(partial(_letterbox, gcv))
    batchify = gcv.data.batchify
    combine = batchify.Tuple(batchify.Stack(), batchify.Pad(pad_val=-1))
    return _stock_loaders(dataset, job.DETECTION_BATCH, combine)


def record_iter(inputs: job.Inputs) -> Configurations:
    records, index = str(inputs.folder / "market.rec"), str(inputs.folder / "market.idx")
    if not Path(records).exists():
        writer = mx.recordio.MXIndexedRecordIO(index, records, "w")
        for number, (path, pid) in enumerate(zip(*inputs.reid_files(), strict=True)):
            header = mx.recordio.IRHeader(0, pid, number, 0)
            writer.write_idx(number, mx.recordio.pack(header, Path(path).read_bytes()))
        writer.close()
    levels = [*zip(("mean_r", "mean_g", "mean_b"), job.MEAN_255, strict=True)]
    levels += zip(("std_r", "std_g", "std_b"), job.STD_255, strict=True)
    batches = mx.io.ImageRecordIter(
        path_imgrec=records,
        path_imgidx=index,
        data_shape=(3, job.HEIGHT, job.WIDTH),
        batch_size=job.REID_BATCH,
        shuffle=True,
        resize=job.WIDTH,
        inter_method=1,
        pad=job.PADDING,
        rand_crop=True,
        rand_mirror=True,
        preprocess_threads=2,
        **dict(levels),
    )

    def epoch() -> Iterator[np.ndarray]:
        batches.reset()
        return images_of(batch.data for batch in batches)

    yield "2 threads", epoch
