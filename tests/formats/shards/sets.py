"""Writes Parquet files as Hugging Face does, and tar shards as WebDataset does."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

CLASSES = ["zebra", "ant", "moth"]


def picture(number):
    """Every third is a PNG. `number_of` tells which it is."""
    buffer = io.BytesIO()
    image = Image.new("RGB", (16, 8), (8 * number,) * 3)
    image.save(buffer, "JPEG" if number % 3 else "PNG")
    return buffer.getvalue()


def number_of(image):
    return round(float(np.mean(image)) / 8)


def write_parquet(path, numbers, columns=None, classes=CLASSES, **options):
    images = [{"bytes": picture(number), "path": f"{number}.jpg"} for number in numbers]
    columns = {"label": [number % 3 for number in numbers]} if columns is None else columns
    features = {"image": {"_type": "Image"}}
    if classes:
        features |= {name: {"names": classes, "_type": "ClassLabel"} for name in columns}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"image": images, **columns}, metadata=metadata)
    pq.write_table(table, path, **{"row_group_size": 4, **options})
    return path


def write_members(path, members, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, value in members:
            data = value.encode() if isinstance(value, str) else value
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def write_tar(path, numbers, suffix="cls", labels=None):
    labels = labels or [str(number % 3) for number in numbers]
    members = []
    for number, label in zip(numbers, labels, strict=True):
        members.append((f"{number}.{'jpg' if number % 3 else 'png'}", picture(number)))
        members.append((f"{number}.{suffix}", label))
    return write_members(path, members)
