"""PNG and WebP jobs, each beside hand-written loops on OpenCV's and kornia-rs's decoders.

The loops have no loader: each image goes straight into its batch, by OpenCV's quickest calls.
People are Market-1501's if MARKET1501_ROOT is set, and all other images are generated.
"""

import os
import random
import string
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import kornia_rs
import numpy as np
from PIL import Image, ImageDraw, ImageFont

import gluon_reid as gr
from benchmarks.measure import race
from gluon_reid import transforms as T

BATCH, COUNT = 64, 256
MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
Read = Callable[[str], np.ndarray]


def people(folder: Path) -> list[Image.Image]:
    root = os.environ.get("MARKET1501_ROOT") or gr.make_synthetic_market(folder / "market")
    paths = gr.Market1501(root).paths
    return [Image.open(paths[7 * number % len(paths)]) for number in range(COUNT)]


def photos(crops: list[Image.Image]) -> Iterator[Image.Image]:
    """640 x 512 pixels, tiled from people."""
    for _ in range(BATCH):
        rows = [np.hstack(random.choices(crops, k=10)) for _ in range(4)]
        yield Image.fromarray(np.vstack(rows))


def scans(height: int, lengths: range) -> Iterator[tuple[Image.Image, str]]:
    """Dark letters on grainy paper."""
    font, rng = ImageFont.load_default(height * 2 // 3), np.random.default_rng(0)
    for _ in range(COUNT):
        text = "".join(random.choices(string.ascii_lowercase, k=random.choice(lengths)))
        paper = rng.normal(225, 3, (height, int(font.getlength(text)) + 8))
        image = Image.fromarray(paper.astype(np.uint8))
        ImageDraw.Draw(image).text((4, 0), text, 30, font)
        yield image, text


def saved(folder: Path, images: Any, suffix: str) -> list[str]:
    folder.mkdir()
    paths = []
    for number, image in enumerate(images):
        paths.append(f"{folder}/{number}{suffix}")
        image.save(paths[-1])
    return paths


def text_set(folder: Path, pairs: Any, chain: Any) -> Any:
    images, texts = zip(*pairs, strict=True)
    rows = zip(saved(folder, images, ".png"), texts, strict=True)
    (folder / "texts.csv").write_text("path,text\n" + "".join(f"{p},{t}\n" for p, t in rows))
    return gr.TextImages(folder, "texts.csv", chain)


def batches(count: int) -> list[list[int]]:
    return np.random.permutation(count).reshape(-1, BATCH).tolist()


def colour_loop(paths: list[str], read: Read, height: int, width: int) -> None:
    for rows in batches(len(paths)):
        batch = np.empty((BATCH, 3, height, width), np.float32)
        for row, planes in zip(rows, batch, strict=True):
            image = cv2.resize(read(paths[row]), (width, height))
            image = cv2.flip(image, 1) if random.getrandbits(1) else image
            for c, plane in enumerate(cv2.split(image)):
                gain, bias = 1 / (255 * STD[c]), -MEAN[c] / STD[c]
                cv2.addWeighted(plane, gain, plane, 0, bias, planes[c], cv2.CV_32F)


def text_loop(paths: list[str], texts: list[str], read: Read, width: int | None) -> None:
    """To 32 pixels high, and to `width` or else padded. Targets are padded too."""
    for rows in batches(len(paths)):
        images = [read(paths[row]) for row in rows]
        widths = [width or round(32 * image.shape[1] / image.shape[0]) for image in images]
        batch = np.zeros((BATCH, 1, 32, max(widths)), np.float32)
        targets = np.zeros((BATCH, max(len(texts[row]) for row in rows)), np.int64)
        for place, (row, image, own) in enumerate(zip(rows, images, widths, strict=True)):
            plane = cv2.resize(image, (own, 32))
            cv2.addWeighted(plane, 2 / 255, plane, 0, -1, batch[place, 0, :, :own], cv2.CV_32F)
            targets[place, : len(texts[row])] = [ord(letter) - 96 for letter in texts[row]]


def opencv(flags: int) -> Read:
    return lambda path: cv2.imread(path, flags)


def kornia(mode: str) -> Read:
    return lambda path: np.asarray(kornia_rs.io.read_image_png_u8(path, mode))


def jobs(folder: Path) -> Iterator[tuple[str, Any, Callable[..., None], dict[str, Read]]]:
    """Each job's name, our dataset, the peers' loop, and their decoders."""
    crops, rgb = people(folder), {"OpenCV": opencv(cv2.IMREAD_COLOR_RGB)}
    pngs = saved(folder / "crops", (crop.resize((100, 256)) for crop in crops), ".png")
    webps = saved(folder / "photos", photos(crops), ".webp")
    for name, paths, height, width, readers in (
        ("PNG crops", pngs, 256, 128, {**rgb, "kornia-rs": kornia("rgb")}),
        ("WebP photos", webps, 224, 224, rgb),
    ):
        chain = T.Compose(T.Resize(height=height, width=width), T.RandomFlip(), T.Normalize())
        loop = partial(colour_loop, paths, height=height, width=width)
        yield name, gr.ImageList(paths, range(len(paths)), transform=chain), loop, readers
    grey = {"OpenCV": opencv(cv2.IMREAD_GRAYSCALE), "kornia-rs": kornia("mono")}
    for name, pairs, fixed in (
        ("grey PNG words", scans(32, range(3, 13)), 128),
        ("padded PNG lines", scans(48, range(20, 60)), None),
    ):
        chain = T.Compose(T.Resize(height=32, width=fixed), T.Grayscale(), T.Normalize(0.5, 0.5))
        texts = text_set(folder / name, pairs, chain)
        yield (
            name,
            texts,
            partial(text_loop, list(texts.paths), list(texts.texts), width=fixed),
            grey,
        )


def main() -> None:
    cv2.setNumThreads(0)
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        for name, dataset, loop, readers in jobs(Path(folder)):
            loader = gr.DataLoader(dataset, BATCH, shuffle=True, num_workers=0, arrays="numpy")
            peers = {peer: partial(loop, read) for peer, read in readers.items()}
            race(name, {"ours": partial(deque, loader, 0), **peers}, 9, len(dataset))


if __name__ == "__main__":
    main()
