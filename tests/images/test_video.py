import shutil

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.cli.main import main
from gluon_reid.core.columns import Strings
from gluon_reid.images import video
from tests.formats.mot.sets import picture, walking, write_rows, write_video

pytest.importorskip("av")


def frames_of(path, count):
    return video.frame_store(Strings(video.frame_name(path, n + 1) for n in range(count)))


@pytest.fixture
def decoded(monkeypatch):
    """The position of every frame that is decoded."""
    positions, original = [], video._decode_from

    def counting(*arguments):
        for position, frame in original(*arguments):
            positions.append(position)
            yield position, frame

    monkeypatch.setattr(video, "_decode_from", counting)
    return positions


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "mpeg4", {}),
        ("a.mp4", "libx264", {}),
        ("a.mkv", "libx264", {"x264-params": "open-gop=1:scenecut=0"}),
        ("a.mp4", "libx264", {"x264-params": "intra-refresh=1", "bf": "0"}),
        ("a.avi", "libx264", {}),
        ("a.avi", "mpeg4", {"bf": "0"}),
        ("a.ts", "libx264", {}),
        ("a.mpg", "mpeg2video", {}),
    ],
)
def test_any_order_gives_the_frames_of_one_pass(tmp_path, name, codec, options):
    expected = write_video(tmp_path / name, 26, codec, **options)
    assert video.open_video(tmp_path / name)[2:4] == (26, expected[0].shape[:2])
    store = frames_of(tmp_path / name, 26)
    for index in [*np.random.default_rng(0).permutation(26).tolist(), *range(26)]:
        assert np.array_equal(store.read(index), expected[index]), index


def write_still(path, pixels, prepare):
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, options={"qp": "1"})
        stream.height, stream.width, stream.pix_fmt = *pixels.shape[:2], "yuv420p"
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        container.mux([*stream.encode(prepare(stream, frame) or frame), *stream.encode()])
    return frames_of(path, 1).read(0).astype(int)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirror", [False, True])
def test_the_display_matrix_turns_and_mirrors(tmp_path, turns, mirror):
    if not hasattr(pytest.importorskip("av").VideoStream, "set_display_rotation"):
        pytest.skip("this PyAV cannot write a display matrix")

    def prepare(stream, frame):
        stream.set_display_rotation(90 * turns, hflip=mirror)

    expected = np.rot90(picture(1), turns)[:, :: -1 if mirror else 1]
    assert np.abs(write_still(tmp_path / "a.mp4", picture(1), prepare) - expected).mean() < 3


def test_colours_follow_the_colour_space(tmp_path):
    def as_bt709(stream, frame):
        stream.codec_context.colorspace = 1
        planes = np.uint8([173] * 32 + [42] * 8 + [26] * 8).repeat(32).reshape(48, 32)  # green
        return type(frame).from_ndarray(planes, "yuv420p")

    found = write_still(tmp_path / "a.mp4", np.zeros((32, 32, 3), np.uint8), as_bt709)
    assert np.abs(found - (0, 255, 0)).max() <= 3  # BT.601 would give (20, 255, 9)


def test_a_late_frame_is_decoded_from_its_key_frame(tmp_path, decoded):
    write_video(tmp_path / "a.mp4", 26, bf="0", sc_threshold="1000000000")
    frames_of(tmp_path / "a.mp4", 26).read(20)
    assert decoded == [18, 19, 20]


@pytest.mark.parametrize("beside", ["gt/gt.txt", "gt.txt", "clip.txt"])
def test_rows_beside_a_video(tmp_path, beside):
    frames = write_video(tmp_path / "clip.mp4", 8)
    write_rows(tmp_path / beside, walking(8))
    for root in (tmp_path, tmp_path / "clip.mp4"):
        train = gr.open_reid(root, test_fraction=0)
        assert (len(train), train.num_classes) == (32, 4)
        assert train.paths[9].endswith("clip.mp4#frame=000003&xywh=33,12,20,50")
        assert np.array_equal(train[9].image, frames[2][12:62, 33:53])
    assert np.array_equal(gr.MotDetection(tmp_path)[5].image, frames[5])


@pytest.mark.parametrize("kind", ["mot", "manifest"])
def test_pack_decodes_each_frame_once_for_all_splits(tmp_path, decoded, kind):
    source = tmp_path / "source"
    write_video(source / "clip.mp4", 20)
    if kind == "mot":
        write_rows(source / "clip.txt", walking(20))
    else:
        rows = [("clip.mp4", *row[:6]) for row in walking(20)]
        write_rows(source / "manifest.csv", [("video", "frame", "id", *"xywh"), *rows])
    assert main(["pack", str(source), str(tmp_path / "packs"), "--workers", "2"]) == 0
    assert decoded == list(range(20))
    assert sorted(path.name for path in (tmp_path / "packs").iterdir()) == [
        f"{split}.arrow" for split in ("gallery", "query", "train")
    ]
    for split in ("train", "query", "gallery"):
        packed, own = gr.open_reid(tmp_path / "packs", split), gr.open_reid(source, split)
        assert packed.paths == own.paths
        for index in range(len(own)):
            assert np.array_equal(packed[index].image, own[index].image)
            assert packed[index][1:] == own[index][1:]


@pytest.mark.posix
def test_forked_workers_do_not_share_the_place_in_a_file(tmp_path):
    write_video(tmp_path / "clip.mp4", 12)
    write_rows(tmp_path / "clip.txt", walking(12))
    train = gr.open_reid(tmp_path, test_fraction=0)
    expected = np.stack([train[index].image for index in range(len(train))])
    train[0]
    with gr.DataLoader(train, 6, num_workers=2, thread_pool=False, arrays="numpy") as loader:
        assert np.array_equal(np.concatenate([batch[0] for batch in loader]), expected)


@pytest.mark.parametrize("content", [b"", b"no video", b"ffconcat version 1.0\nfile real.mp4\n"])
def test_what_is_no_video_is_named(tmp_path, content):
    write_video(tmp_path / "real.mp4", 2)
    (tmp_path / "clip.mp4").write_bytes(content)
    with pytest.raises(gr.DataError, match=r"clip\.mp4: the video cannot be read"):
        video.open_video(tmp_path / "clip.mp4")


def test_a_manifest_needs_frames_and_boxes_for_a_video(tmp_path):
    write_video(tmp_path / "clip.mp4", 2)
    path = write_rows(tmp_path / "manifest.csv", [("path", "identity"), ("clip.mp4", 1)])
    with pytest.raises(gr.DataError, match="line 2: names a video"):
        gr.open_reid(path)
    write_rows(path, [("path", "identity", "frame", *"xywh"), ("clip.mp4", 1, 3, 0, 0, 9, 9)])
    with pytest.raises(gr.DataError, match="line 2: expected one of the 2 frames"):
        gr.open_reid(path)
    assert "frame=000002" in gr.open_reid(path, first_frame=2, test_fraction=0).paths[0]


def test_digests_tell_crops_apart_and_survive_a_move(tmp_path):
    write_video(tmp_path / "a/clip.mp4", 3)
    write_rows(tmp_path / "a/clip.txt", walking(3))
    moved = shutil.copytree(tmp_path / "a", tmp_path / "b")
    first, second = (
        gr.open_reid(root, test_fraction=0).images.digests(np.arange(12)).tolist()
        for root in (tmp_path / "a", moved)
    )
    assert (first, len(set(first))) == (second, 12)


def test_a_title_in_another_encoding_does_no_harm(tmp_path):
    path = tmp_path / "a.avi"
    expected = write_video(path, 2, "mpeg4", bf="0")
    before, _, after = path.read_bytes().rpartition(b"Lavf")
    path.write_bytes(before + "监控".encode("gbk") + after)
    assert before and np.array_equal(frames_of(path, 2).read(1), expected[1])
