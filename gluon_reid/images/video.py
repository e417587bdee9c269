"""Frames of video files, by number, through PyAV.

Each thread keeps its place in one video, so frames that are read in order are decoded once. Any
other frame is decoded from the key frame before it.
"""

import hashlib
import os
import re
import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gluon_reid.core.columns import Strings
from gluon_reid.core.errors import DataError, import_extra, raise_if_exhausted
from gluon_reid.core.files import PathLike, read_bytes
from gluon_reid.images.decoding import read_image
from gluon_reid.images.limits import MAX_IMAGE_BYTES, check_size
from gluon_reid.images.stores import ImageFiles, ImageStore, digest_of

if TYPE_CHECKING:
    from av import VideoFrame

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv"),
)

# Not every format that FFmpeg knows: playlists would have it open other files, or the network.
_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf,flv"}
_FRAME_NAME = re.compile(r"(.+)#frame=(\d+)", re.DOTALL)
_SEEKS = 3  # key frames that are tried before the start of the file
_REMEDY = "restore it, or convert it with `ffmpeg -i OLD NEW.mp4`"


class Video(NamedTuple):
    """A video's index. Without `times`, frames can only be counted from the start."""

    path: str
    stamp: tuple[int, int]
    length: int
    size: tuple[int, int]
    times: np.ndarray | None
    key_frames: list[int]
    display_matrix: np.ndarray  # its 2 x 2 part, which turns and mirrors


def is_video(path: PathLike) -> bool:
    """Whether the name is a video's."""
    return os.fspath(path).lower().endswith(VIDEO_SUFFIXES)


def frame_name(video: PathLike, number: int) -> str:
    """`clip.mp4#frame=000012`. Frames count from 1, and the zeros make names sort in order."""
    return f"{video}#frame={number:06}"


def open_video(path: PathLike) -> Video:
    """The number and upright size of the frames. Only the first is decoded."""
    with _naming_failures(path):
        status = os.stat(path)
        return _index(os.fspath(path), (status.st_mtime_ns, status.st_size))


def frame_store(names: Strings) -> ImageStore:
    """The frames that `names` stand for: image files, or what `frame_name` gives."""
    return VideoFrames(names) if any(map(_FRAME_NAME.fullmatch, names)) else ImageFiles(names)


class VideoFrames(ImageStore):
    """Frames of videos, perhaps among image files."""

    def __init__(self, paths: Strings) -> None:
        self.paths = paths

    def read(self, index: int) -> np.ndarray:
        name = self.paths[index]
        if not (match := _FRAME_NAME.fullmatch(name)):
            return read_image(name)
        video, number = open_video(match[1]), int(match[2])
        if not 1 <= number <= video.length:
            raise DataError(f"{name}: the video has {video.length:,} frames; {_REMEDY}")
        reader, _thread.reader = getattr(_thread, "reader", None), None  # an error spoils it
        with _naming_failures(name):
            # A forked worker must not move its parent's offset in the file.
            if reader is None or reader.video is not video or reader.process != os.getpid():
                reader = _Reader(video)
            pixels = reader.read(number - 1)
        _thread.reader = reader
        return pixels.copy()

    def encoded(self, index: int) -> bytes | None:
        name = self.paths[index]
        return None if _FRAME_NAME.fullmatch(name) else read_bytes(name, MAX_IMAGE_BYTES)

    def source_files(self) -> set[str]:
        """The videos and images that are read."""
        return {match[1] if (match := _FRAME_NAME.fullmatch(n)) else n for n in self.paths}

    def digests(self, indices: np.ndarray) -> np.ndarray:
        """A frame's is that of its video and its number, so nothing is decoded."""

        def content(index: int) -> bytes:
            if not (match := _FRAME_NAME.fullmatch(self.paths[index])):
                return read_bytes(self.paths[index], MAX_IMAGE_BYTES)
            return _file_hash(match[1], open_video(match[1]).stamp) + match[2].encode()

        return np.array([digest_of(content(index)) for index in indices.tolist()], np.int64)


@lru_cache(maxsize=1024)
def _file_hash(path: str, stamp: tuple[int, int]) -> bytes:
    digest = hashlib.sha256()
    with _naming_failures(path), open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.digest()


_thread = threading.local()


class _Reader:
    """One open video, and the last frame that was asked of it."""

    def __init__(self, video: Video) -> None:
        self.video, self.process = video, os.getpid()
        self._frames: Iterator[tuple[int, VideoFrame]] | None = None
        self._position, self._pixels = -1, np.empty(0, np.uint8)

    def read(self, position: int) -> np.ndarray:
        if position == self._position:
            return self._pixels
        keys = self.video.key_frames[: bisect_right(self.video.key_frames, position)]
        frame = self._advance(position) if keys[-1] - 1 <= self._position < position else None
        # A key frame may only begin a gradual refresh, or lie where a seek cannot land.
        for key in dict.fromkeys([*keys[: -_SEEKS - 1 : -1], 0]):
            if frame is not None:
                break
            self._frames = _decode_from(self.video, key)
            try:
                frame = self._advance(position)
            except Exception as error:  # FFmpeg raises many kinds
                raise_if_exhausted(error)
                if not key:
                    raise
        if frame is None:
            raise ValueError("it ends before this frame")
        self._position, self._pixels = position, _upright(frame, self.video.display_matrix)
        if position == self.video.length - 1:
            self._frames = None  # which closes the file
        return self._pixels

    def _advance(self, position: int) -> "VideoFrame | None":
        """Decode up to the frame at `position`. None if the decoder passes over it."""
        for place, frame in self._frames or ():
            if place >= position:
                return frame if place == position else None
        return None


def _decode_from(video: Video, key: int) -> Iterator[tuple[int, "VideoFrame"]]:
    """Frames with their positions from 0, from the first whole one after seeking to `key`."""
    with _opened(video.path) as (container, stream):
        if video.times is None:
            yield from enumerate(container.decode(stream))
            return
        times, position = video.times, None if key else 0
        if key:
            container.seek(int(times[key]), stream=stream)
        start = None if key else times[0]
        for packet in container.demux(stream):
            if start is None and packet.is_keyframe:  # A stream without an index may land late.
                start = packet.pts
            for frame in () if start is None else packet.decode():
                if frame.pts is not None and frame.pts < start:
                    continue
                if position is None:
                    if frame.pts is None or frame.is_corrupt:
                        continue
                    position = int(times.searchsorted(frame.pts))
                # A lost frame would put every later box on the wrong picture.
                if position >= len(times) or frame.pts not in (times[position], None):
                    raise ValueError(f"frame {position + 1} cannot be decoded")
                yield position, frame
                position += 1


@lru_cache(maxsize=1024)
def _index(path: str, stamp: tuple[int, int]) -> Video:
    with _opened(path) as (container, stream):
        check_size(stream.codec_context.height, stream.codec_context.width, path)
        packets: list[tuple[int | None, bool, bool]] = []
        first = None
        for packet in container.demux(stream):
            if packet.size and (packets or packet.is_keyframe):
                packets.append((packet.pts, packet.is_keyframe, packet.is_discard))
            if first is None and packets:
                first = next(iter(packet.decode()), None)
        if first is None:
            raise ValueError("it has no frame that can be decoded")
        shown = [(time, is_key) for time, is_key, is_cut in packets if not is_cut]
        times = [time for time, _ in shown if time is not None]
        # AVI has no times for frames that are stored out of order, and FFmpeg makes some up.
        is_made_up = container.format.name == "avi" and stream.codec_context.has_b_frames
        matrix = _display_matrix(first)
        height, width, _ = _upright(first, matrix).shape
        size = height, width
        if is_made_up or first.pts is None or len(set(times)) < len(shown):
            return Video(path, stamp, len(shown), size, None, [0], matrix)
        ordered = np.sort([time for time in times if time >= first.pts])
        keys = ordered.searchsorted(np.array([time for time, is_key in shown if is_key])).tolist()
        return Video(path, stamp, len(ordered), size, ordered, sorted({0, *keys}), matrix)


@contextmanager
def _opened(path: str) -> Iterator[tuple[Any, Any]]:
    av = import_extra("av")
    # Cameras write titles in any encoding. From PyAV 19 on, that needs no argument.
    lenient = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    with av.open(os.path.abspath(path), container_options=_OPTIONS, **lenient) as container:
        if not container.streams.video:
            raise ValueError("it holds no pictures")
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1  # FFmpeg's own threads would not survive a fork
        yield container, stream


def _display_matrix(frame: "VideoFrame") -> np.ndarray:
    if (side := frame.side_data.get("DISPLAYMATRIX")) is None:
        return np.eye(2)
    return np.frombuffer(bytes(side), np.int32).reshape(3, 3)[:2, :2].astype(float)


def _upright(frame: "VideoFrame", matrix: np.ndarray) -> np.ndarray:
    """RGB as a player shows it: phones store videos lying down, and front cameras mirrored."""
    reformatter = import_extra("av.video.reformatter").VideoReformatter()
    pixels = reformatter.reformat(frame, format="rgb24").to_ndarray()
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        pixels, matrix = pixels.swapaxes(0, 1), matrix[::-1]
    across, down = np.where(matrix.diagonal() < 0, -1, 1)
    return pixels[::down, ::across]


@contextmanager
def _naming_failures(name: object) -> Iterator[None]:
    try:
        yield
    except (DataError, ImportError):
        raise
    except Exception as error:  # FFmpeg raises many kinds on damaged input
        raise_if_exhausted(error)
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"{name}: the video cannot be read ({cause}); {_REMEDY}") from error
