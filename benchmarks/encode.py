"""`model.encode` on a 1080p frame with 20 boxes, against OpenCV and torchreid's OSNet in PyTorch.

    python -m benchmarks.encode
    python -m benchmarks.encode --weights osnet_x0_25_market1501.pth --definition osnet.py

The first times only the batch, and needs OpenCV. The second adds the whole call, and needs PyTorch
and MXNet too. `--definition` is torchreid/models/osnet.py from a clone of torchreid, which is run.
Everything has one thread, and the times are CPU time.
"""

import argparse
import runpy
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import gluon_reid as gr
from benchmarks.measure import race
from gluon_reid.models.published.makers import NEGLIGIBLE

HEIGHT, WIDTH, BOXES = 256, 128, 20
MEAN = np.float32(gr.transforms.IMAGENET_MEAN)
STD = np.float32(gr.transforms.IMAGENET_STD)


def scene(shortest: int, tallest: int) -> tuple[np.ndarray, np.ndarray]:
    """A smooth frame, and boxes of a pedestrian's shape."""
    rng = np.random.default_rng(0)
    frame = cv2.resize(rng.integers(0, 256, (54, 96, 3), np.uint8), (1920, 1080))
    sizes = rng.uniform(shortest, tallest, (BOXES, 1)) * (0.41, 1)
    corners = rng.uniform(0, 1, (BOXES, 2)) * ((1920, 1080) - sizes)
    return frame, np.hstack([corners, corners + sizes]).astype(int)


def blob(frame: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """It scales all channels alike, so this is less work than the normalisation takes."""
    crops = [frame[y1:y2, x1:x2] for x1, y1, x2, y2 in boxes]
    return cv2.dnn.blobFromImages(crops, 1 / 255, (WIDTH, HEIGHT), (255 * MEAN).tolist())


def normalised_blob(frame: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    batch = blob(frame, boxes)
    batch /= STD[:, None, None]
    return batch


def race_batches(rounds: int) -> None:
    model = gr.Model(np.asarray, height=HEIGHT, width=WIDTH)

    def ours(frame: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        return next(model.batches(frame, boxes))

    for heights in (60, 250), (100, 400), (300, 700):
        frame, boxes = scene(*heights)
        if np.abs(ours(frame, boxes) - normalised_blob(frame, boxes)).mean() > 0.02:
            raise SystemExit("the batches differ")
        ways = {"ours": ours, "crop, blobFromImages": blob, "and the deviation": normalised_blob}
        contestants = {name: partial(way, frame, boxes) for name, way in ways.items()}
        race(f"the batch, for boxes {heights[0]} to {heights[1]} high", contestants, 5 * rounds)


def race_calls(weights: Path, definition: Path, width: str, rounds: int) -> None:
    import torch

    torch.set_num_threads(1)
    module = runpy.run_path(str(definition))[f"osnet_{width}"](1, pretrained=False).eval()
    state = torch.load(weights, "cpu", weights_only=True)
    state = {k.removeprefix("module."): v for k, v in state.get("state_dict", state).items()}
    # As `load_model` does, or subnormal weights would slow the peer alone.
    state = {key: value * (value.abs() >= NEGLIGIBLE) for key, value in state.items()}
    module.load_state_dict(
        module.state_dict() | {k: v for k, v in state.items() if "classifier" not in k}
    )
    frame, boxes = scene(100, 400)

    def torchreid() -> np.ndarray:
        with torch.inference_mode():
            return module(torch.from_numpy(normalised_blob(frame, boxes))).numpy()

    model = gr.load_model(weights)
    with tempfile.TemporaryDirectory() as folder:
        portable = gr.load_model(gr.export(model, Path(folder, "model.onnx"))[0])
    contestants: dict[str, Callable[[], object]] = {}
    expected = torchreid()
    for name, each in ("encode, from the ONNX export", portable), ("encode", model):
        contestants[name] = partial(each.encode, frame, boxes)
        if np.abs(each.encode(frame, boxes) - expected).mean() > 0.05 * np.abs(expected).mean():
            raise SystemExit(f"{name}: the features differ")
    race("the whole call", contestants | {"OpenCV, torchreid in PyTorch": torchreid}, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--definition", type=Path)
    parser.add_argument("--width", default="x0_25", help="that of the weights (default: x0_25)")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    if (args.weights is None) != (args.definition is None):
        parser.error("give both --weights and --definition, or neither")
    gr.use_threads(1)
    cv2.setNumThreads(1)
    race_batches(args.rounds)
    if args.weights:
        race_calls(args.weights, args.definition, args.width, args.rounds)


if __name__ == "__main__":
    main()
