"""Small MOTChallenge sequences and videos."""

import numpy as np
import pytest
from PIL import Image

HEIGHT, WIDTH = 96, 160


def picture(number):
    """Smooth, and unlike any other frame, also after lossy coding."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    planes = [x + y, 2 * y + 7 * number % 60, np.full_like(x, 23 * number % 256)]
    return np.stack(planes, axis=2).astype(np.uint8)


def walking(frames, tracks=4):
    """Rows in MOT17's order, by track."""
    return [
        (frame, track, 1 + 30 * (track - 1) + frame % 10, 11 + track, 20, 50, 1, 1, 1.0)
        for track in range(1, tracks + 1)
        for frame in range(1, frames + 1)
    ]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def write_sequence(folder, rows, frames=None, name="{:06}.jpg", first=1, info=True):
    (folder / "img1").mkdir(parents=True)
    for number in range(frames or max(row[0] for row in rows)):
        Image.fromarray(picture(number + 1)).save(folder / "img1" / name.format(number + first))
    if rows is not None:
        write_rows(folder / "gt/gt.txt", rows)
    if info:
        text = f"[Sequence]\nimDir=img1\nseqLength=600\nimWidth={WIDTH}\nimHeight={HEIGHT}\n"
        (folder / "seqinfo.ini").write_text(text)
    return folder


def write_video(path, frames, codec="mpeg4", **options):
    """The frames as PyAV decodes them from start to end."""
    av = pytest.importorskip("av")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options={"g": "6", "bf": "2", **options})
        stream.height, stream.width, stream.pix_fmt = HEIGHT, WIDTH, "yuv420p"
        for number in range(1, frames + 1):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture(number), "rgb24")))
        container.mux(stream.encode())
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
