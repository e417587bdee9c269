"""torchvision in PyTorch's loader, and FFCV. They run in the peers' environment."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.io import decode_image
from torchvision.transforms import v2

from benchmarks.loaders import inputs as job
from benchmarks.loaders.contestant import Configurations

_FILL = tuple(round(level) for level in job.MEAN_255)


def _images_of(loader: Iterable[Any]) -> Iterator[np.ndarray]:
    return (images.numpy() for images, _ in loader)


class _Files(torch.utils.data.Dataset):
    def __init__(self, inputs: job.Inputs, read: Any) -> None:
        self.paths, self.pids = inputs.reid_files()
        self.read = read

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.read(self.paths[index]), self.pids[index]


def _people(workers: int, inputs: job.Inputs) -> Configurations:
    size = (job.HEIGHT, job.WIDTH)
    geometry = [v2.Resize(size), v2.RandomHorizontalFlip(), v2.RandomCrop(size, job.PADDING)]
    values = [
        v2.RandomErasing(scale=(0.02, 0.4), value=_FILL, inplace=True),
        v2.ToDtype(torch.float32),
        v2.Normalize(job.MEAN_255, job.STD_255, inplace=True),
    ]
    readers = {
        "uint8 tensors": (decode_image, v2.Compose([*geometry, *values])),
        "Pillow": (Image.open, v2.Compose([*geometry, v2.PILToTensor(), *values])),
    }
    for label, (read, transform) in readers.items():
        dataset = _Files(inputs, lambda path, read=read, then=transform: then(read(path)))
        options = {"num_workers": workers, "drop_last": True, "persistent_workers": workers > 0}
        loader = torch.utils.data.DataLoader(dataset, job.REID_BATCH, True, **options)
        yield f"{workers} processes, {label}", partial(_images_of, loader)


torchvision = partial(_people, 2)
preset = partial(_people, 0)


def crop(inputs: job.Inputs) -> Configurations:
    transform = v2.Compose(
        [
            v2.RandomResizedCrop(job.CROP_SIDE),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32),
            v2.Normalize(job.MEAN_255, job.STD_255, inplace=True),
        ]
    )
    loader = torch.utils.data.DataLoader(
        inputs.coco_files(),
        job.CROP_BATCH,
        shuffle=True,
        collate_fn=lambda paths: torch.stack([transform(decode_image(p, "RGB")) for p in paths]),
    )
    yield "uint8 tensors", lambda: (images.numpy() for images in loader)


def _ffcv(mode: str, inputs: job.Inputs) -> Configurations:
    from ffcv import fields, transforms
    from ffcv.fields import decoders
    from ffcv.loader import Loader, OrderOption
    from ffcv.writer import DatasetWriter

    path = inputs.folder / f"{mode}.beton"
    if not path.exists():
        schema = {"image": fields.RGBImageField(write_mode=mode), "label": fields.IntField()}
        DatasetWriter(str(path), schema, num_workers=2).from_indexed_dataset(
            _Files(inputs, Image.open)
        )

    mean, std = np.array(job.MEAN_255), np.array(job.STD_255)
    torch_image = [transforms.ToTensor(), transforms.ToTorchImage()]
    endings = {
        "NormalizeImage": [transforms.NormalizeImage(mean, std, np.float32), *torch_image],
        "torchvision's Normalize": [
            *torch_image,
            transforms.Convert(torch.float32),
            v2.Normalize(job.MEAN_255, job.STD_255, inplace=True),
        ],
    }
    for label, ending in endings.items():
        ratio = job.WIDTH / job.HEIGHT
        image = [
            decoders.RandomResizedCropRGBImageDecoder(
                (job.HEIGHT, job.WIDTH), (1, 1), (ratio, ratio)
            ),
            transforms.RandomHorizontalFlip(),
            transforms.RandomTranslate(job.PADDING),
            transforms.Cutout(58, _FILL),  # the mean area that random erasing covers
            *ending,
        ]
        pipelines = {"image": image, "label": [decoders.IntDecoder(), transforms.ToTensor()]}
        loader = Loader(str(path), job.REID_BATCH, 2, order=OrderOption.RANDOM, pipelines=pipelines)
        yield f"2 threads, {label}", partial(_images_of, loader)


ffcv_jpeg = partial(_ffcv, "jpg")
ffcv_raw = partial(_ffcv, "raw")
